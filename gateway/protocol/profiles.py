"""What a model accepts, as flags. Codecs test a flag, never a vendor's name."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.protocol.wire import Json

Form = Literal["effort", "budget", "adaptive", "level", "switch", "enable_thinking", "openrouter"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Input = Literal["image", "pdf", "audio", "video", "file"]
Allowed = Literal["always", "unless_thinking", "never"]
Tokens = Annotated[int, Meta(ge=1, le=100_000_000)]


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where None is allowed it means "not known": a passthrough then leaves the client's choice alone."""

    context_window: Tokens | None = None
    output_limit: Tokens | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None

    thinking: tuple[Form, ...] | None = None  # the fields that the model takes, the preferred one first
    thinks: Literal["on_request", "by_default", "always"] = "on_request"
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    efforts: tuple[Effort, ...] | None = None
    min_budget: Tokens = 1
    max_budget: Tokens | None = None
    summaries: bool = True
    reasoning_field: Literal["", "reasoning_content", "reasoning"] | None = None
    reasoning_required: bool = False
    call_signatures: bool = False
    phases: bool = False

    sampling: Allowed = "always"
    temperature_with_top_p: bool = True
    max_temperature: float = 2
    top_k: bool | None = None
    penalties: bool = True
    max_stops: Annotated[int, Meta(ge=0)] | None = None

    tools: Literal["always", "unless_thinking"] = "always"
    forced_tools: Allowed = "always"
    deferred_tools: bool = True
    call_ids: Literal["any_40", "any_64", "word", "nine"] = "word"
    schemas: Literal["json", "closed", "openapi"] = "json"
    output_schema: bool = True
    search: Literal["always", "alone", "never"] = "always"

    inputs: tuple[Input, ...] = ("image", "pdf", "audio", "video", "file")
    media_in_results: bool = True
    late_system: bool | None = None
    developer_role: bool = True
    prefill: bool = True
    attribution: bool = True
    cache_marks: bool | None = None
    auto_cache: bool = True
    openai_hints: bool = False  # prompt_cache_key and verbosity


FORMAT_DEFAULTS: dict[str, Json] = {
    CHAT: {"call_ids": "any_40", "search": "never", "media_in_results": False},
    RESPONSES: {"call_ids": "any_64", "late_system": True, "max_stops": 0, "openai_hints": True},
    ANTHROPIC: {"min_budget": 1024, "max_temperature": 1, "sampling": "unless_thinking", "cache_marks": True},
    GEMINI: {"thinks": "by_default", "call_signatures": True, "late_system": False, "max_stops": 5},
}


def build(wire_format: str, *layers: Json) -> Profile:
    """The format's defaults under each later layer. Raises ValueError for an unknown flag or a wrong value."""
    flags = dict(FORMAT_DEFAULTS[wire_format])
    for layer in layers:
        flags.update(layer)
    return msgspec.convert(flags, Profile)
