"""Black-box tools for testing the gateway over real sockets.

    def test_a_call_comes_back(gateway, vendor):
        route = gateway.route(vendor, MESSAGES)                # a provider, a model and a customer of its own
        vendor.reply(Turn(Thought("Hmm."), Call("weather", {"city": "Oslo"})), Turn("Cold."))
        talk = route.conversation(CHAT, tools=[WEATHER], stream=True)
        assert talk.say("Weather?").calls == [Call("weather", {"city": "Oslo"})]
        assert talk.answer("-3").text == "Cold."
        assert vendor.requests[1].json["messages"][2]["content"][0]["type"] == "tool_result"
        assert route.logs()[0]["outcome"] == "ok"

Each module's docstring is its manual:

    script      what a vendor can be told to do: Turn, Error, Raw and their parts
    vendor      the scripted vendor; `render` writes its replies and `strict` holds what it refuses
    deployment  a running gateway, its commands and its log
    clients     the official SDKs behind one interface, and plain HTTP
    pipe        a reply through the codecs alone, with no socket; `grammar` checks what comes out
    fuzzing     seeded mutations of JSON and bytes, run under the cap in `memory`
"""

from .clients import WEATHER, Conversation, Event, Result, Tool, events, hello, post
from .deployment import ROOT, Gateway, Route, cost, free_port, wait_until
from .script import (
    ABORT,
    CHAT,
    END,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    STALL,
    Call,
    Error,
    Pause,
    Raw,
    Text,
    Thought,
    Turn,
    Usage,
    sse,
)
from .vendor import Request, Vendor

__all__ = [
    "ABORT",
    "CHAT",
    "END",
    "FORMATS",
    "GEMINI",
    "MESSAGES",
    "RESPONSES",
    "ROOT",
    "STALL",
    "WEATHER",
    "Call",
    "Conversation",
    "Error",
    "Event",
    "Gateway",
    "Pause",
    "Raw",
    "Request",
    "Result",
    "Route",
    "Text",
    "Thought",
    "Tool",
    "Turn",
    "Usage",
    "Vendor",
    "cost",
    "events",
    "free_port",
    "hello",
    "post",
    "sse",
    "wait_until",
]
