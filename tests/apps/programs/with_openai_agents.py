from agents import Agent, OpenAIConversationsSession, Runner, function_tool
from tasks import FIRST, SECOND, TYPED, WEATHER, City, run, weather

TOOLS = [function_tool(weather)]


def agent(model, **settings):
    return Agent("assistant", model=model, **settings)


async def second_turn(model):
    first = await Runner.run(agent(model), FIRST)
    return (await Runner.run(agent(model), [*first.to_input_list(), {"role": "user", "content": SECOND}])).final_output


async def second_turn_by_id(model):
    first = await Runner.run(agent(model), FIRST)
    return (await Runner.run(agent(model), SECOND, previous_response_id=first.last_response_id)).final_output


async def second_turn_in_a_conversation(model):
    session = OpenAIConversationsSession()
    await Runner.run(agent(model), FIRST, session=session)
    return (await Runner.run(agent(model), SECOND, session=session)).final_output


async def tool_loop(model):
    return (await Runner.run(agent(model, tools=TOOLS), WEATHER)).final_output


async def tool_loop_by_id(model):
    return (await Runner.run(agent(model, tools=TOOLS), WEATHER, auto_previous_response_id=True)).final_output


async def tool_loop_streamed(model):
    result = Runner.run_streamed(agent(model, tools=TOOLS), WEATHER)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def typed(model):
    return (await Runner.run(agent(model, output_type=City), TYPED)).final_output


async def typed_after_tools(model):
    return (await Runner.run(agent(model, tools=TOOLS, output_type=City), f"{WEATHER} {TYPED}")).final_output


run(
    second_turn,
    second_turn_by_id,
    second_turn_in_a_conversation,
    tool_loop,
    tool_loop_by_id,
    tool_loop_streamed,
    typed,
    typed_after_tools,
)
