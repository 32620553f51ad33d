"""The optional parts of a request that the gateway can do without, and how a vendor's refusal names them.

Whatever is not in the table is never left out, since it may change the meaning of the request.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol.destination import Destination
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES, Request
from gateway.protocol.wire import Json


class Hint(Struct, frozen=True):
    """One thing that a request can be sent without."""

    name: str
    words: tuple[str, ...]  # by which an error names it
    paths: dict[str, str]  # where each format's body has it, with dots between the keys; none if it has `flags`
    flags: Json = {}  # if there are any, these replace it with something else; otherwise it is removed
    memorable: bool = True  # False if one request can provoke its refusal at a host that takes it
    refusal: str = ""  # a vendor's own words for "never", besides the usual ones
    unless: tuple[str, ...] = ()  # words by which an error that names it is about something else
    only: Json | None = None  # the one value at which it may be given up, so that no client can provoke a refusal


USAGE_OPTION = "stream_options"
_OPENAI = (CHAT, RESPONSES)
_THREE = (*_OPENAI, ANTHROPIC)
_INFERENCE, _ADDITIONAL = "inferenceConfig", "additionalModelRequestFields"  # where Converse has its own and a maker's


def _field(
    path: str,
    formats: tuple[str, ...],
    at_gemini: str = "",
    words: tuple[str, ...] = (),
    refusal: str = "",
    at_converse: str = "",
) -> Hint:
    paths = dict.fromkeys(formats, path) | ({GEMINI: f"generationConfig.{at_gemini}"} if at_gemini else {})
    paths |= {CONVERSE: at_converse} if at_converse else {}
    names = (path, path.rpartition(".")[2], at_gemini, *words)
    return Hint(path, tuple(dict.fromkeys(filter(None, names))), paths, refusal=refusal)


_OUTPUT_WORDS = (
    *("response_format", "text.format", "output_config.format", "output_format", "structured output"),
    *("structured outputs", "responseJsonSchema", "response_json_schema", "responseSchema", "response_schema"),
    "outputConfig",
)
_GEMINI_THINKING_WORDS = ("thinkingConfig", "thinking_config", "thinking level", "thinking_level", "thinking_budget")
_TOO_COMPLEX = ("compiled grammar", "schema is too complex")
_MIME_WORDS = ("responseMimeType", "response_mime_type", "response mime type", "json mode")

HINTS = (
    Hint("include_obfuscation", (USAGE_OPTION, "include_obfuscation"), {CHAT: f"{USAGE_OPTION}.include_obfuscation"}),
    # Without it a stream's usage is estimated, which a client must not be able to bring about.
    Hint(USAGE_OPTION, (USAGE_OPTION, "include_usage"), {CHAT: USAGE_OPTION}, only={"include_usage": True}),
    _field("temperature", _THREE, "temperature", at_converse=f"{_INFERENCE}.temperature"),
    _field("top_p", _THREE, "topP", at_converse=f"{_INFERENCE}.topP"),
    _field("top_k", _THREE, "topK", at_converse=f"{_ADDITIONAL}.top_k"),
    _field("seed", _OPENAI, "seed", ("random_seed",)),
    _field("frequency_penalty", _OPENAI, "frequencyPenalty", ("penalty is not enabled",)),
    _field("presence_penalty", _OPENAI, "presencePenalty", ("penalty is not enabled",)),
    *(_field(name, (CHAT,)) for name in ("store", "verbosity", "prediction", "repetition_penalty", "min_p")),
    *(_field(name, _OPENAI) for name in ("user", "safety_identifier", "parallel_tool_calls", "prompt_cache_key")),
    *(_field(name, _OPENAI) for name in ("prompt_cache_retention", "client_metadata")),
    _field("metadata", _THREE),
    _field("encoding_format", _OPENAI),  # of embeddings: the gateway packs the floats itself
    _field("text.verbosity", (RESPONSES,)),
    _field("reasoning_effort", (CHAT,), words=("reasoningEffort",), at_converse=f"{_ADDITIONAL}.reasoning_effort"),
    _field("reasoning.effort", (RESPONSES,), words=("reasoningEffort",)),
    _field("output_config.effort", (ANTHROPIC,)),
    _field("enable_thinking", (CHAT,)),
    _field("thinking_budget", (CHAT,)),
    _field("thinking.display", (ANTHROPIC,)),
    _field("reasoning", _OPENAI),
    _field("thinking", (CHAT,)),
    Hint("thinkingConfig", _GEMINI_THINKING_WORDS, {GEMINI: "generationConfig.thinkingConfig"}),
    # In Responses, a tool without it is strict.
    Hint(
        "tools.strict",
        ("strict", *_TOO_COMPLEX),
        {CHAT: "tools.function.strict", ANTHROPIC: "tools.strict", CONVERSE: "toolConfig.tools.toolSpec.strict"},
        unless=("invalid schema",),
        memorable=False,
    ),
    _field("tools.eager_input_streaming", (ANTHROPIC,)),
    _field("reasoning.summary", (RESPONSES,), words=("reasoning summaries",), refusal="must be verified"),
    Hint("include", ("include", "encrypted content is not supported"), {RESPONSES: "include"}, memorable=False),
    Hint("max_tokens", ("max_tokens",), {}, {"limit_field": "max_completion_tokens"}),
    Hint("max_completion_tokens", ("max_completion_tokens",), {}, {"limit_field": "max_tokens"}),
    Hint("stop", ("stop", "stop_sequences", "stopSequences"), {}, {"max_stops": 0}),
    Hint("cache_control", ("cache_control",), {}, {"cache_marks": False}, memorable=False),
    Hint(
        "schema keywords",
        ("invalid schema", "schema for function", "input_schema", "function.parameters", "regex"),
        {},
        {"schemas": "plain"},
        memorable=False,
    ),
    Hint(
        "json_schema",
        ("json_schema", *_OUTPUT_WORDS, *_MIME_WORDS, *_TOO_COMPLEX),
        {},
        {"output_schema": False},
        refusal="type is unavailable",
        unless=("invalid schema",),
    ),
    Hint("json_object", ("json_object", *_OUTPUT_WORDS[:2], *_MIME_WORDS), {}, {"json_mode": False}),
)
BY_NAME = {hint.name: hint for hint in HINTS}
# For each format, the hints that stand under each field at the top of its body.
_UNDER: dict[str, dict[str, list[tuple[str, list[str]]]]] = {}
for _hint in HINTS:
    for _format, _path in _hint.paths.items():
        # Gemini takes each key in snake case too.
        for _keys in product(*({key, re.sub("(?=[A-Z])", "_", key).lower()} for key in _path.split("."))):
            _UNDER.setdefault(_format, {}).setdefault(_keys[0], []).append((_hint.name, list(_keys)))

_QUOTE = r"""\\?['"`]"""
_ALONE = rf"(?!(?:{_QUOTE})?(?:\.\w|\[)|{_QUOTE}, ?(?:{_QUOTE}|\d))"  # not followed by the name of a field inside it
_NOUN = r"(?:(?:request|keyword|body) )?(?:parameter|param|argument|field|name|property|key|option)s?"
_TAKEN = "(?:supported|allowed|permitted)"
# The ways to say that a field is unknown. NAME stands for it.
_UNKNOWN = (
    rf"(?:unknown|unrecogni[sz]ed|unsupported|unexpected)(?: {_NOUN})?(?: supplied)?:? (?:\w+, ){{0,8}}NAME",
    rf"(?:does not|doesn't) support (?:the )?(?:{_NOUN}:? )?\[?NAME",
    rf"NAME(?: {_NOUN})?(?: of type \S+)? (?:is |are |was )?(?:not {_TAKEN}|unsupported|unexpected|deprecated)",
    rf"{_NOUN} not supported(?: on this model)?: NAME",
    r"NAME: extra inputs are not permitted",
    r"extra_forbidden\W+loc\W+body\W+NAME",
)
_DEPENDS = re.compile(r"\b(?:when|unless|if|while|only|together|both|combin\w+|values?|with(?! this model))\b")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_OFTEN_MENTIONED = (*_LIMIT_FIELDS, "reasoning", "thinking")  # in errors about a size, or about the history
_ORDINARY_WORDS = {"user", "store", "stop", "include", "summary", "display", "prediction", "effort"}


def with_substitutes(to: Destination) -> Destination:
    """The destination with a profile that replaces the refused hints for which there is a substitute."""
    flags = {flag: value for name in sorted(to.refused_hints) for flag, value in BY_NAME[name].flags.items()}
    return replace(to, profile=replace(to.profile, **flags)) if flags else to


def remove(body: Json, to: Destination, dropped: dict[str, None]) -> frozenset[str]:
    """Take the hints that the upstream refuses out of its body. Returns the names of those that remain in it."""
    under, remaining = _UNDER.get(to.format, {}), set()
    for name, (*outer, key) in [found for field in body if field in under for found in under[field]]:
        for holder in _holders(body, outer, key):
            if name in to.refused_hints or name in to.profile.refused_fields:
                del holder[key]
                dropped[name] = None
                if outer and body[outer[0]] == {}:
                    del body[outer[0]]
            elif BY_NAME[name].only in (None, holder[key]):
                remaining.add(name)
    return frozenset(remaining)


def _holders(body: Json, path: list[str], key: str) -> list[Json]:
    """The objects at a path that have this key. A list on the way stands for each of its members."""
    found = [body]
    for step in path:
        values = (holder.get(step) for holder in found)
        found = [one for value in values for one in (value if type(value) is list else (value,)) if type(one) is dict]
    return [holder for holder in found if key in holder]


def replaceable(body: Json, fitted: Request, to: Destination) -> Iterator[str]:
    """The hints in a body for which there is a substitute."""
    if fitted.output:
        yield "json_object" if fitted.output.schema is None else "json_schema"
    # The other dialects' own rules must still hold.
    if (fitted.tools or fitted.output) and to.profile.schemas in ("json", "openai"):
        yield "schema keywords"
    if fitted.stop and fitted.choices == 1:
        yield "stop"
    if to.format == CHAT:
        if to.profile.cache_marks is not False:
            yield "cache_control"
        if to.refused_hints.isdisjoint(_LIMIT_FIELDS):
            yield from (name for name in _LIMIT_FIELDS if name in body)


def named_in(error: UpstreamError, sent: Iterable[str]) -> list[str]:
    """The hints, of those that were sent, that a vendor's refusal names."""
    if error.kind != "bad_request":
        return []
    said = _said(error)
    possible = [name for name in sorted(sent) if not any(word in said for word in BY_NAME[name].unless)]
    # An error may quote the whole request, so a field that it calls unknown outranks one that it only mentions.
    unknown = [name for name in possible if _is_unknown(name).search(said)]
    named = unknown or [name for name in possible if name not in _OFTEN_MENTIONED and _mention(name).search(said)]
    # The usage goes last, and alone: the error may only be quoting the value of another hint.
    return [name for name in named if name != USAGE_OPTION] or named


def wrongly_blamed(error: UpstreamError, left_out: Iterable[str], named: Iterable[str]) -> set[str]:
    """The hints that a refusal still mentions although they were left out, so that it was never about them."""
    said, words = _said(error), {word for name in named for word in BY_NAME[name].words}
    # A substitute may stand in the same field as the hint that it replaced.
    return {name for name in left_out if words.isdisjoint(BY_NAME[name].words) and _mention(name).search(said)}


def is_lasting(error: UpstreamError, name: str) -> bool:
    """Whether a refusal is of the hint itself, and so holds for every request, rather than of one request's value."""
    hint, report, said = BY_NAME[name], error.report, _said(error)
    if hint.only:
        return not _DEPENDS.search(said)
    if not hint.memorable or report is None or not report.sent:
        return False
    # A vendor may quote the request, and a client may nest a field in its namesake.
    if any(_keys_like(word, report.sent) > 1 for word in hint.words):
        return False
    if hint.refusal and hint.refusal in said:
        return not report.request_has(hint.refusal)
    found = _is_unknown(name).search(said)
    return bool(found and not report.request_has(found[0]) and not _DEPENDS.search(said))


def _keys_like(word: str, sent: bytes) -> int:
    """How many of a body's keys an error would show as this word, or as this word and some punctuation."""
    return len(re.findall(rb'"%s\b(?:[^"\\]|\\.){0,64}+":' % re.escape(word.lower().encode()), sent))


def _said(error: UpstreamError) -> str:
    return f"'{error.param or ''}'; {error.message}".lower()


@cache
def _mention(name: str) -> re.Pattern[str]:
    words = [word.lower() for word in BY_NAME[name].words]
    forms = (rf"(?<=['\"`]){word}(?=\\?['\"`])" if word in _ORDINARY_WORDS else re.escape(word) for word in words)
    return re.compile(rf"(?<![a-z_])(?:{'|'.join(forms)})(?![a-z_])")


@cache
def _is_unknown(name: str) -> re.Pattern[str]:
    words = "|".join(re.escape(word.lower()) for word in BY_NAME[name].words)
    field = rf"(?:{_QUOTE})?(?<![\w.])(?:{words})\b{_ALONE}(?:{_QUOTE})?"
    return re.compile("|".join(form.replace("NAME", field) for form in _UNKNOWN))
