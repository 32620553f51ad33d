"""The neutral form that every format converts to and from: a request, its parts, and a reply's events and usage."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.protocol.wire import Json

CHAT = "openai_chat"
RESPONSES = "openai_responses"
ANTHROPIC = "anthropic_messages"
GEMINI = "google_gemini"
FORMATS = (CHAT, RESPONSES, ANTHROPIC, GEMINI)  # that clients speak
CONVERSE = "bedrock_converse"
UPSTREAM_FORMATS = (*FORMATS, CONVERSE)

# A prompt-cache breakpoint: "" for none, "default" for one that names no lifetime, or else its lifetime, such as "1h".
CacheMark = str
# How the client declared a tool, and so how it wants the call back. Upstream, each is a function.
# "custom" takes free text; "raw" is Cursor's variant of it; "search" is Codex's tool search.
ToolKind = Literal["function", "custom", "raw", "search"]


class ReasoningState(Struct, frozen=True):
    """Opaque data, such as a signature, that a vendor wants back with its reasoning on later turns.

    `issuer` identifies the upstream that can read it. `data` is as that upstream's format wrote it.
    """

    issuer: str
    data: Json


class Source(Struct, frozen=True):
    url: str
    title: str = ""


class Citation(Struct, frozen=True):
    """A source for a span of characters, counted from the start of the reply's visible text."""

    source: Source
    start: int
    end: int


class Text(Struct, frozen=True):
    text: str
    cache: CacheMark = ""
    refusal: bool = False


class Media(Struct, frozen=True):
    """An image, document, sound or video: base64 `data` or a `url`."""

    mime: str
    data: str = ""
    url: str = ""
    name: str = ""
    detail: str = ""
    cache: CacheMark = ""
    type_in_doubt: bool = False  # the link's ending suggests another kind than the field that holds it

    @property
    def kind(self) -> str:
        family = self.mime.partition("/")[0]
        if family in ("image", "audio", "video", "text"):
            return family
        return "pdf" if self.mime == "application/pdf" else "file"

    @property
    def link(self) -> str:
        return self.url or f"data:{self.mime};base64,{self.data}"


class Reasoning(Struct, frozen=True):
    """A model's thinking: its readable text, its opaque state, or both."""

    text: str = ""
    seal: ReasoningState | None = None  # the reasoning state that must go back to the vendor


class Call(Struct, frozen=True):
    """A tool call that the model made."""

    id: str
    name: str
    arguments: str = ""  # JSON text, unparsed, since it may be cut off
    namespace: str = ""
    kind: ToolKind = "function"
    cache: CacheMark = ""


class Result(Struct, frozen=True):
    """The client's result for the tool call with this id."""

    id: str
    parts: tuple[Text | Media, ...]
    error: bool = False
    cache: CacheMark = ""


class Searched(Struct, frozen=True):
    """A web search that the vendor ran. It is shown to the client, but never as a tool call for the client to run."""

    query: str
    sources: tuple[Source, ...] = ()


Shown = Text | Media  # ordinary content
Part = Text | Media | Reasoning | Call | Result  # what a request's message holds
Block = Text | Media | Reasoning | Call | Searched  # what a reply holds


class Message(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    parts: tuple[Part, ...]


class Tool(Struct, frozen=True):
    name: str
    description: str = ""
    schema: Json | None = None
    strict: bool | None = None
    namespace: str = ""
    kind: ToolKind = "function"
    cache: CacheMark = ""


class ToolChoice(Struct, frozen=True):
    """Whether the model may or must call a tool.

    `names` narrows the tools; with one name, "required" forces that tool. "hosted" forces a vendor-run tool.
    """

    mode: Literal["auto", "none", "required", "hosted"]
    names: tuple[str, ...] = ()
    namespace: str = ""


class WebSearch(Struct, frozen=True):
    """The client's request for the vendor's web search. `allowed` and `blocked` are domains."""

    allowed: tuple[str, ...] = ()
    blocked: tuple[str, ...] = ()
    location: Json | None = None
    max_uses: int | None = None
    live: bool = True  # Codex by default allows only OpenAI's cached index


class Thinking(Struct, frozen=True):
    """A reasoning setting. None means that the client did not say. `forms` names the wire fields that carry it."""

    on: bool | None = None
    effort: str | None = None
    budget: int | None = None
    visible: bool | None = None
    forms: tuple[str, ...] = ()


class Output(Struct, frozen=True):
    """A request for the answer as JSON, following `schema` if there is one."""

    schema: Json | None = None
    name: str = "response"
    strict: bool | None = None
    description: str | None = None


class Extra(Struct, frozen=True):
    """A tool or option in a request that can cost more than text tokens."""

    name: str  # under which it is reported if it is left out
    unit: str = ""  # in which it is priced; none if it needs no price
    most: int | None = None  # the calls that the request allows
    tool: str = ""  # the name by which `tool_choice` knows it, if it is a tool
    essential: bool = False  # it is forced, or leaving it out would change the meaning
    runs_model: bool = False  # it runs or chooses a second model
    never_sold: bool = False  # no price can cover it
    untraced: bool = False  # a reply may not show that it was used
    adds_input: bool = False  # it has no fee, but what it fetches is charged as prompt


class Speech(Struct, frozen=True):
    """How a spoken answer should sound, and the encoding that the client wants."""

    voice: str = ""
    encoding: str = "pcm16"


class Drawing(Struct, frozen=True):
    """The shape of the images that an answer should hold."""

    aspect_ratio: str = ""  # such as "16:9"
    resolution: str = ""  # such as "2K"


class Request(Struct, frozen=True, kw_only=True):
    """A client's request, independent of its wire format."""

    format: str
    model: str
    messages: tuple[Message, ...]
    stream: bool = False
    system: tuple[Text, ...] = ()  # filled by history.repair, from the leading system messages
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    parallel_calls: bool | None = None
    search: WebSearch | None = None
    hosted: tuple[str, ...] = ()  # vendor-run tools that no other format has
    limit: int | None = None  # of output tokens
    choices: int = 1
    sampling: dict[str, float] = {}  # by their Chat names
    stop: tuple[str, ...] = ()
    thinking: Thinking = Thinking()
    output: Output | None = None
    modalities: tuple[str, ...] = ()  # of the answer, in lower case; none for text alone
    speech: Speech = Speech()
    drawing: Drawing = Drawing()
    verbosity: str | None = None
    cache_key: str | None = None
    tier: str | None = None  # the service tier asked for
    wants_usage: bool = True
    relayable: bool = True  # whether passthrough is possible: False if the body is not in its route's format
    may_lose_state: bool = False  # its format can carry reasoning state, but the client has not asked for any

    # What the gateway does in the upstream's place. Fitting fills these.
    own_stops: tuple[str, ...] = ()  # the stop strings to look for in the reply
    answer_tool: str = ""  # the tool whose arguments are the answer

    # What the neutral form does not hold. A passthrough keeps all of it.
    extras: tuple[Extra, ...] = ()  # filled by translate.parse
    dropped: tuple[str, ...] = ()  # fields that a translation leaves out
    blockers: tuple[tuple[str, str], ...] = ()  # (field, description) of what makes a translation a 400
    signatures: tuple[str, ...] = ()  # vendors' own reasoning state, as the client returned it
    unread_bytes: int = 0  # the size of content that was not decoded, for the token estimate
    unknown_size: bool = False  # that content holds a link, or more than was counted


class Usage(Struct, frozen=True):
    """What a request used. The first five token counts do not overlap; the other token counts are parts of them."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    output: int = 0
    reasoning: int = 0  # part of `output`
    searches: int = 0
    input_audio: int = 0  # these two are parts of `input`
    input_image: int = 0
    output_audio: int = 0  # and these of `output`
    output_image: int = 0
    # What is counted in other units than tokens: "tool.TYPE", "image", "image.SIZE.QUALITY", "second" or "character".
    units: tuple[tuple[str, int], ...] = ()

    @property
    def written(self) -> int:
        return self.cache_write + self.cache_write_long

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.written


class Start(Struct, frozen=True):
    """A block opens, with no text yet. One block is open at a time."""

    block: Block


class Delta(Struct, frozen=True, gc=False):
    """More text, reasoning or call arguments for the open block."""

    text: str


class End(Struct, frozen=True):
    """The open block closes. `block` holds its complete content."""

    block: Block


class Cited(Struct, frozen=True):
    """Sources for text already sent. They come between blocks, as soon after that text as the vendor allows."""

    citations: tuple[Citation, ...]


class Unknown(Struct, frozen=True):
    """Content that only the upstream's own format can carry."""

    name: str


Event = Start | Delta | End | Cited | Unknown
Stop = Literal["stop", "tool_calls", "length", "refusal", "failed"]


class Finish(Struct, frozen=True):
    """How a reply ended, and the usage to show the client."""

    stop: Stop
    usage: Usage
    detail: str | None = None  # the stop sequence, or the vendor's word for a refusal or failure


class Reply(Struct, frozen=True):
    """The reply's id and time, and the request that it answers: what a writer needs before the first event."""

    id: str
    created: int
    request: Request
    as_array: bool = False  # Gemini's stream without `alt=sse`


class ModelCard(Struct, frozen=True):
    """One entry of the model list that clients see."""

    name: str
    created: datetime
    context_window: int | None = None
    output_limit: int | None = None
    kind: str = "chat"
