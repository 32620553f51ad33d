"""What a vendor can be told to do. A reply is one of three things, or a function of the request that returns one.

Turn: a model's answer, written in whichever format was asked for, streamed or whole.

    Turn("Hel", "lo")                                   one text block in two deltas
    Turn(Thought("Hmm."), Call("ls", {"path": "."}))    the thought's state must come back with the call
    Turn("cut", stop="length", usage=Usage(70, 9))
    Turn("a", Pause(2), "b", event, "c", ABORT)         controls act in place; in a whole reply, before the headers
    Turn("a", Error(529))                               an error inside the stream, which ends it
    Turn("a", before=[STALL])                           controls ahead of the headers

Error: a failure in the format's own envelope.

    Error(429, "Slow down", code="rate_limit_exceeded", headers={"Retry-After": "7"})

Raw: exact bytes. Each bytes or str step is one HTTP chunk, and a dict is one JSON document.

    Raw(sse({"choices": []}), Pause(1), sse("[DONE]"))
    Raw({"detail": "no"}, status=422)

Controls: Pause(seconds); a threading.Event, to wait for; STALL, silence until the gateway hangs up; ABORT, a dropped
connection; END, a body that ends cleanly as HTTP although the reply is unfinished.
"""

import base64
import enum
import json
import os
from dataclasses import dataclass, field

CHAT, RESPONSES, MESSAGES, GEMINI = FORMATS = ("openai_chat", "openai_responses", "anthropic_messages", "google_gemini")

Ending = enum.Enum("Ending", "ABORT STALL END")
ABORT, STALL, END = Ending


@dataclass(frozen=True)
class Pause:
    seconds: float


def new_signature():
    # Starts with "+/+/", so that a change of base64 alphabet shows.
    return base64.b64encode(b"\xfb\xff\xbf" + os.urandom(22)).decode()


@dataclass(frozen=True)
class Text:
    """Text with a Gemini thoughtSignature, which arrives on a last, empty part. Plain text is just a str."""

    text: str
    signature: str = field(default_factory=new_signature)


@dataclass(frozen=True)
class Thought:
    """Reasoning. `signature` is Anthropic's signature, the Responses encrypted content, or the thoughtSignature of
    Gemini's next call. Chat has only the text, as `reasoning_content`. `redacted` is for Anthropic."""

    text: str = ""
    signature: str = field(default_factory=new_signature)
    redacted: bool = False


@dataclass(frozen=True)
class Call:
    """A function call. Arguments given as a str are sent as they are, so they can be broken JSON."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str = field(default_factory=lambda: "call_" + os.urandom(8).hex(), compare=False)


@dataclass(frozen=True)
class Usage:
    """`input` leaves out the cache buckets; `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def prompt(self):
        return self.input + self.cache_read + self.cache_write


USAGE = Usage(100, 20)


class Turn:
    """`stop` is "end", "tool", "length" or "refusal"; by default it follows the parts. `usage=None` reports none."""

    def __init__(self, *parts, usage=USAGE, stop=None, before=(), headers=None):
        self.parts, self.usage, self.before, self.headers = parts, usage, before, headers or {}
        self.stop = stop or ("tool" if any(isinstance(part, Call) for part in parts) else "end")
        self.signature = new_signature()  # for a Gemini call that follows no Thought


@dataclass(frozen=True)
class Error:
    status: int = 500
    message: str = "The vendor failed."
    code: str | None = None
    headers: dict = field(default_factory=dict)


class Raw:
    """The content type is JSON if a step is a dict, else an event stream. `chunked=False` sends a Content-Length."""

    def __init__(self, *steps, status=200, content_type=None, headers=None, before=(), chunked=True):
        is_json = any(isinstance(step, dict) for step in steps)
        content_type = content_type or ("application/json" if is_json else "text/event-stream")
        texts = [json.dumps(step) if isinstance(step, dict) else step for step in steps]
        self.steps = [step.encode() if isinstance(step, str) else step for step in texts]
        self.status, self.before, self.chunked = status, before, chunked
        self.headers = {"Content-Type": content_type, **(headers or {})}


def sse(data, event=None):
    """One server-sent event. A dict with a "type" is named after it, as in Messages and Responses."""
    if isinstance(data, dict):
        event, data = event or data.get("type"), json.dumps(data)
    return (f"event: {event}\n" if event else "") + f"data: {data}\n\n"
