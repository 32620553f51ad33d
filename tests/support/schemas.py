"""Finds what a request holds that its format does not, going by the official SDKs' own request types."""

import collections.abc
import functools
import json
import types
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

import pydantic
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic.alias_generators import to_camel
from typing_extensions import get_type_hints, is_typeddict

from .script import CHAT, GEMINI, MESSAGES, RESPONSES

REQUEST_TYPES = {
    CHAT: CompletionCreateParamsStreaming,
    RESPONSES: ResponseCreateParamsStreaming,
    MESSAGES: MessageCreateParamsStreaming,
}
# The types demand these, but the vendors do not.
OPTIONAL = {"id", "status", "annotations", "logprobs", "strict", "parameters", "detail", "stream"}
SCALARS = {str: str, int: int, float: int | float, bool: bool, type(None): type(None)}


class GeminiSettings(genai.GenerationConfig):
    image_config: genai.ImageConfig | None = None  # which the SDK sends here, though its type for this place lacks it


class GeminiRequest(pydantic.BaseModel, extra="forbid", alias_generator=to_camel, populate_by_name=True):
    contents: list[genai.Content]
    system_instruction: genai.Content | None = None
    tools: list[genai.Tool] = []
    tool_config: genai.ToolConfig | None = None
    generation_config: GeminiSettings | None = None
    safety_settings: list[genai.SafetySetting] = []
    service_tier: str | None = None
    labels: dict[str, str] = {}


def misfit(format, body):
    """A sentence about the first foreign, missing or mistyped field, or None."""
    if format != GEMINI:
        found = _misfit({**body, "stream": True}, REQUEST_TYPES[format], ())
        return found and f"{'.'.join(map(str, found[0]))}: {found[1]}"
    try:
        GeminiRequest.model_validate_json(json.dumps(body).replace("\\ud", "\\u0"))  # pydantic refuses lone surrogates
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return None


@functools.cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def _misfit(value, kind, path):
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _misfit(value, args[0], path)
    if origin in (Union, types.UnionType):
        found = []
        for member in args:
            found.append(_misfit(value, member, path))
            if not found[-1]:
                return None
        # The member that got furthest is the one that was meant.
        return max(found, key=lambda one: (len(one[0]), one[0][-1] not in ("type", "role")))
    if is_typeddict(kind) and isinstance(value, dict):
        return _misfit_object(value, _fields(kind), path)
    if origin is Literal:
        fits = value in args
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if isinstance(value, list):
            return next(filter(None, (_misfit(item, args[0], (*path, n)) for n, item in enumerate(value))), None)
        fits = False
    elif origin is dict or is_typeddict(kind):
        fits = isinstance(value, dict)
    else:
        fits = kind is object or isinstance(value, SCALARS.get(kind, ()))
    return None if fits else (path, f"Invalid value {json.dumps(value)[:80]}")


def _misfit_object(value, fields, path):
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        if name not in fields:
            return (*path, name), "Extra inputs are not permitted"
        if found := _misfit(value[name], fields[name], (*path, name)):
            return found
    for name, kind in fields.items():
        if get_origin(kind) is Required and name not in value and name not in OPTIONAL:
            return (*path, name), "Field required"
    return None
