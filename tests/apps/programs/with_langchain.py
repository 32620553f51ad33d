from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from tasks import FIRST, SECOND, TYPED, WEATHER, City, run, weather


async def second_turn(model):
    chat = ChatOpenAI(model=model)
    return chat.invoke([FIRST, chat.invoke(FIRST), SECOND]).text


async def tool_loop(model):
    return create_agent(ChatOpenAI(model=model), [weather]).invoke({"messages": [WEATHER]})["messages"][-1].text


async def tool_loop_streamed(model):
    agent = create_agent(ChatOpenAI(model=model), [weather])
    pieces = agent.stream({"messages": [WEATHER]}, stream_mode="messages")
    return "".join(piece.text for piece, _ in pieces if piece.type == "AIMessageChunk")


async def typed(model):
    return ChatOpenAI(model=model).with_structured_output(City).invoke(TYPED)


async def typed_after_tools(model):
    agent = create_agent(ChatOpenAI(model=model), [weather], response_format=City)
    return agent.invoke({"messages": [f"{WEATHER} {TYPED}"]})["structured_response"]


run(second_turn, tool_loop, tool_loop_streamed, typed, typed_after_tools)
