"""Profiles: flags that describe what a model accepts at a host. Codecs test a flag, never a vendor's name."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES
from gateway.protocol.wire import Json

Form = Literal["effort", "budget", "adaptive", "level", "switch", "enable_thinking", "openrouter"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Input = Literal["image", "pdf", "audio", "video", "file"]
Allowed = Literal["always", "unless_thinking", "never"]
Tokens = Annotated[int, Meta(ge=1, le=100_000_000)]


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one model accepts at one host.

    Where None is allowed it means "not known", and a passthrough then leaves the client's choice alone.
    """

    context_window: Tokens | None = None
    output_limit: Tokens | None = None
    needs_limit: bool = False  # whether the model wants an output limit, though its format does not
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None  # Chat's field for the output limit

    thinking: tuple[Form, ...] | None = None  # the fields that the model takes, the preferred one first
    thinks: Literal["on_request", "by_default", "always"] = "on_request"
    thinking_off: Literal["disabled", "between_tools"] = "disabled"  # the Messages thinking type that turns it off
    efforts: tuple[Effort, ...] | None = None
    min_budget: Tokens = 1
    max_budget: Tokens | None = None
    thinks_unstreamed: bool = True  # whether it may think in a reply that is not streamed
    think_tags: bool = False  # whether <think> tags that open an answer hold its reasoning
    plain_reasoning: bool = True  # whether a Responses reasoning item may be sent back with readable `content`
    summaries: bool = True  # whether Responses may be asked for reasoning summaries
    reasoning_field: Literal["", "reasoning_content", "reasoning"] | None = None  # takes past reasoning; "": none
    reasoning_required: bool = False  # whether assistant messages need reasoning text when there are tools
    call_signatures: bool = False  # whether tool calls need Gemini's thought signature
    phases: bool = False  # whether assistant messages take Responses' `phase`

    sampling: Allowed = "always"
    temperature_with_top_p: bool = True  # whether both may be set at once
    max_temperature: float = 2
    top_k: bool | None = None
    penalties: bool = True
    seed_field: Literal["seed", "random_seed"] = "seed"
    max_stops: Annotated[int, Meta(ge=0)] | None = None

    tools: Literal["always", "unless_thinking"] = "always"
    forced_tools: Allowed = "always"  # when a tool call may be forced
    deferred_tools: bool = True  # whether the host has Anthropic's tool search
    call_ids: Literal["any_40", "any_64", "word", "nine"] = "word"  # a key of names.ID_RULES
    schemas: Literal["json", "openai", "closed", "plain", "openapi"] = "json"  # a key of schema_dialects.DIALECTS
    output_schema: bool = True  # whether it can answer to a JSON schema
    json_mode: bool = True  # whether it can be held to JSON of any shape
    json_with_tools: bool = True  # whether those two work beside tools
    image_output: bool = False  # whether it draws by itself when images are among the modalities
    search: Literal["always", "alone", "never"] = "always"  # web search; "alone" means not beside other tools

    inputs: tuple[Input, ...] = ("image", "pdf", "audio", "video", "file")
    linked_media: bool = True  # whether it takes the media by URL for which its format has a place
    result_status: bool = False  # whether a Converse tool result can be marked as an error
    results_alone: bool = False  # whether Converse tool results need a turn of their own
    media_in_results: bool = True  # whether a tool result may hold media
    late_system: bool | None = None  # whether a system message may come in mid-conversation
    developer_role: bool = True
    prefill: bool = True  # whether the last message may be the assistant's
    prefill_field: Literal["", "prefix", "partial"] = ""  # the mark that such a Chat message needs
    attribution: bool = True  # whether Claude Code's billing header stays in the system prompt
    cache_marks: bool | None = None  # whether it takes `cache_control` breakpoints
    tool_cache_marks: bool = True  # whether Converse takes them among the tools too
    auto_cache: bool = True  # whether to add breakpoints when the client set none
    openai_hints: bool = False  # whether it takes prompt_cache_key and verbosity
    compaction: bool = False  # whether it compacts by itself at a threshold in `context_management`
    refused_fields: tuple[str, ...] = ()  # to leave out: hints by their names in hints.py, and others by their paths
    betas: tuple[str, ...] | None = None  # the only ones of Anthropic's that the host takes; see host_fields.py
    body_fields: tuple[str, ...] | None = None  # the only top-level fields that it takes, besides those of its betas

    completions_route: Literal["completions", "fim/completions", "/beta/completions"] = "completions"
    completions_usage_option: bool = True  # whether that route takes `stream_options`
    images_route: Literal["", "images"] = ""  # one route for generating and editing, in place of OpenAI's two
    image_response_format: bool = True  # whether it takes `response_format`
    image_fields: Literal["openai", "batch"] = "openai"  # "batch" is batch_size and image_size, for n and size
    verbose_transcripts: bool = False  # whether only verbose_json tells the length of a sound

    paid_fields: tuple[str, ...] = ()  # more fields that cost money at this host, each priced as `tool.FIELD`
    model_fields: tuple[str, ...] = ()  # more fields that choose a model
    default_tier: bool = False  # whether a metered request that names no service tier asks for "default"
    search_per_prompt: bool = False  # whether all of a prompt's searches are charged as one


MESSAGES_LISTS = ("betas", "body_fields")  # the flags that list what a host takes of Messages
FORMAT_DEFAULTS: dict[str, Json] = {
    CHAT: {"call_ids": "any_40", "search": "never", "media_in_results": False, "think_tags": True},
    RESPONSES: {"call_ids": "any_64", "late_system": True, "max_stops": 0, "openai_hints": True},
    ANTHROPIC: {
        "min_budget": 1024,
        "max_temperature": 1,
        "sampling": "unless_thinking",
        "cache_marks": True,
        "json_mode": False,
    },
    GEMINI: {"thinks": "by_default", "call_signatures": True, "late_system": False, "max_stops": 5},
    CONVERSE: {
        "max_temperature": 1,
        "search": "never",
        "late_system": False,
        "output_schema": False,
        "json_mode": False,
        "media_in_results": False,
        "results_alone": True,
        "call_ids": "word",
    },
}


def build(wire_format: str, *layers: Json) -> Profile:
    """Merge layers of flags over the format's defaults; later layers win. Raises ValueError for a bad flag or value."""
    flags = dict(FORMAT_DEFAULTS[wire_format])
    for layer in layers:
        flags.update(layer)
    if wire_format != ANTHROPIC:
        flags |= dict.fromkeys(MESSAGES_LISTS)  # a provider's flags also reach its models of other formats
    return msgspec.convert(flags, Profile)
