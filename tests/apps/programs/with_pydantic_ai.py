from pydantic_ai import Agent
from tasks import FIRST, SECOND, TYPED, WEATHER, City, run, weather


def agent(model, **settings):
    return Agent(f"openai:{model}", **settings)


async def second_turn(model):
    first = await agent(model).run(FIRST)
    return (await agent(model).run(SECOND, message_history=first.all_messages())).output


async def tool_loop(model):
    return (await agent(model, tools=[weather]).run(WEATHER)).output


async def tool_loop_streamed(model):
    async with agent(model, tools=[weather]).run_stream(WEATHER) as result:
        return await result.get_output()


async def typed(model):
    return (await agent(model, output_type=City).run(TYPED)).output


async def typed_after_tools(model):
    return (await agent(model, tools=[weather], output_type=City).run(f"{WEATHER} {TYPED}")).output


run(second_turn, tool_loop, tool_loop_streamed, typed, typed_after_tools)
