// Prints each model's result for each task, or the error that took its place. The arguments are the models' names.
import { openai } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [FIRST, SECOND] = ["My name is Ada.", "What is my name?"];
const [WEATHER, TYPED] = ["Compare the weather in Oslo and Bergen.", "Describe Oslo."];
const weather = tool({
  description: "The temperature in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `${city.length} degrees in ${city}`,
});
const loop = { tools: { weather }, stopWhen: stepCountIs(5) };
const place = z.object({ country: z.string() });
const schema = z.object({ name: z.string(), degrees: z.number().int(), place, motto: z.string().nullable() });
const output = Output.object({ schema });
const user = (content) => ({ role: "user", content });

const tasks = {
  async second_turn(model) {
    const { response } = await generateText({ model, prompt: FIRST });
    return (await generateText({ model, messages: [user(FIRST), ...response.messages, user(SECOND)] })).text;
  },
  tool_loop: async (model) => (await generateText({ model, prompt: WEATHER, ...loop })).text,
  tool_loop_streamed: (model) => streamText({ model, prompt: WEATHER, ...loop }).text,
  typed: async (model) => (await generateText({ model, prompt: TYPED, output })).output,
  typed_streamed: (model) => streamText({ model, prompt: TYPED, output }).output,
  typed_after_tools: async (model) =>
    (await generateText({ model, prompt: `${WEATHER} ${TYPED}`, output, ...loop })).output,
};

const results = {};
for (const model of process.argv.slice(2)) {
  results[model] = {};
  for (const [name, task] of Object.entries(tasks)) {
    results[model][name] = await Promise.resolve(task(openai(model))).catch(String);
  }
}
console.log(JSON.stringify(results));
