"""Token counts: normalises the figures that vendors report, and estimates those that are missing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, combinations
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import wire
from gateway.protocol.media_output import IMAGE_TOOL, has_image_unit
from gateway.protocol.tool_names import tool_unit
from gateway.protocol.types import Block, Call, Media, Part, Reasoning, Request, Result, Text, Usage

MAX_COUNT = 1_000_000_000
MAX_SEARCHES = 10_000
IMAGE_TOKENS = 1_600
MAX_DOCUMENT_TOKENS = 50_000
_MESSAGE_TOKENS = 4
_SMALLEST_IMAGE = 250  # tokens. Less than this beside an answer's text is an error in the estimate of that text
_SPEECH_CHARACTERS = 2_560  # of base64 for each token: 25 tokens a second, at 24,000 samples of two bytes
_SHORT_CACHE = ("", "default", "5m")
_CACHE_OPTIONS = {"cache_control", "prompt_cache_options"}  # for a whole request; their lifetime is not decoded
_PLAINLY_MORE = 50  # tokens of output that no host can have counted as one or none
_OF_PROMPT = ("read", "written", "input_audio", "input_image")


class Reported(Struct, frozen=True):
    """The usage that an upstream reported. A missing or impossible total is zero here, and marked as unknown."""

    usage: Usage = Usage()
    prompt_known: bool = False
    output_known: bool = False
    clamped: bool = False  # whether the cache counts did not fit, so that their place had to be inferred
    unlisted: Usage | None = None  # tokens that the vendor charges for but leaves out of its totals
    tier: str | None = None  # the service tier at which the vendor says that it served
    cost: int | None = None  # what the vendor says that it charges, in nano-dollars


class Estimate(Struct, frozen=True):
    """The gateway's own estimate of a prompt's tokens."""

    prompt: int
    seen_before: int  # the tokens up to the last assistant turn, which the vendor has probably cached
    unknown_size: bool = False  # the prompt holds something, such as a linked file, whose tokens cannot be estimated
    audio: int = 0  # how many of the tokens are audio
    long_cache: bool = False  # it may be written to the cache for a long time, which costs more


def count(value: Any, high: int = MAX_COUNT) -> int | None:
    """A reported counter, or None if it is absent or impossible."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value <= high else None


def merge_counts(into: wire.Json, latest: wire.Json) -> None:
    """Merge a stream's running totals: the latest value of each counter wins, and null changes nothing."""
    for name, value in latest.items():
        if type(value) is dict:
            if type(into.get(name)) is not dict:
                into[name] = {}
            merge_counts(into[name], value)
        elif value is not None:
            into[name] = value


def report(
    prompt: Any, output: Any, *, total: Any = None, long: Any = 0, searches: Any = 0, tier: Any = None, **parts: Any
) -> Reported:
    """Reconcile a vendor's counters into buckets that do not overlap.

    `parts` are `read` and `written` (of the cache), `reasoning`, and `input_audio`, `input_image`, `output_audio` and
    `output_image` (not cached). A host may count each inside or outside `prompt` or `output`, and `total`. `long` is
    the long-lived part of `written`.
    """
    given_prompt, given_output, whole = count(prompt), count(output), count(total)
    tokens_in, tokens_out = given_prompt or 0, given_output or 0
    part = defaultdict(int, {name: n for name, value in parts.items() if value and (n := count(value))})
    surplus = max(whole - tokens_in - tokens_out, 0) if whole and given_prompt is not None else 0
    outside = _adding_up_to(surplus, part) if surplus and given_output is not None else set()
    surplus -= sum(map(part.__getitem__, outside))

    # What does not fit inside its total is outside it, even if the grand total leaves it out too.
    cache = {"read", "written"} - outside
    misfit = sum(map(part.__getitem__, cache)) > tokens_in
    if misfit and len(cache) == 2 and part["read"] == part["written"] <= tokens_in:
        cache, part["written"] = set(), 0  # Gemini behind a router reports the same tokens as both
    too_large = {name for name, n in part.items() if n > (tokens_in if name in _OF_PROMPT else tokens_out)}
    if given_output is None:
        too_large.intersection_update(_OF_PROMPT)
    for name in sorted((too_large | (cache if misfit else set())) - outside):
        outside.add(name)
        surplus -= part[name] if part[name] <= surplus else 0

    tokens_in += sum(part[name] for name in outside if name in _OF_PROMPT)
    tokens_out += sum(part[name] for name in outside if name not in _OF_PROMPT) + surplus
    # Gemini's Chat endpoint counts reasoning only in the grand total.
    reasoning = min(part["reasoning"] or (0 if given_output is None else surplus), tokens_out)
    fresh, write_long = tokens_in - part["read"] - part["written"], min(count(long) or 0, part["written"])
    audio_in, audio_out = min(part["input_audio"], fresh), min(part["output_audio"], tokens_out - reasoning)
    usage = Usage(
        input=fresh,
        cache_read=part["read"],
        cache_write=part["written"] - write_long,
        cache_write_long=write_long,
        output=tokens_out,
        reasoning=reasoning,
        searches=count(searches, MAX_SEARCHES) or 0,
        input_audio=audio_in,
        input_image=min(part["input_image"], fresh - audio_in),
        output_audio=audio_out,
        output_image=min(part["output_image"], tokens_out - reasoning - audio_out),
    )
    if given_prompt is None:
        usage = replace(usage, input=0, cache_read=0, cache_write=0, cache_write_long=0, input_audio=0, input_image=0)
    blank = not tokens_in and not tokens_out  # some hosts fill in zeros when they count nothing
    prompt_known = given_prompt is not None and not blank
    output_known = not blank and (given_output is not None or (prompt_known and (whole or 0) >= (given_prompt or 1)))
    impossible = any(parts.get(name) and count(parts[name]) is None for name in ("read", "written"))
    served = tier[:40].lower() if isinstance(tier, str) and tier else None
    return Reported(usage, prompt_known, output_known, misfit or impossible, tier=served)


def _adding_up_to(surplus: int, parts: dict[str, int]) -> set[str]:
    """The fewest counters that account for what a grand total has beyond the prompt and the output."""
    names = sorted(parts, key=lambda name: name != "reasoning")
    groups = (group for size in range(len(names)) for group in combinations(names, size + 1))
    return next((set(group) for group in groups if sum(parts[name] for name in group) == surplus), set())


def add(first: Usage, second: Usage) -> Usage:
    counts = {name: getattr(first, name) + getattr(second, name) for name in Usage.__struct_fields__ if name != "units"}
    return Usage(**counts, units=tuple(sorted((Counter(dict(first.units)) + Counter(dict(second.units))).items())))


def settle_counts(reported: Reported, estimate: Estimate, received: Iterable[Block], final: bool) -> tuple[Usage, bool]:
    """The usage to show and charge, and whether any of it is an estimate."""
    usage, blocks = reported.usage, list(received)
    # Counters that contradict each other are believed only if a request of this size could have had them.
    incredible = reported.clamped and not estimate.unknown_size and usage.prompt > 8 * estimate.prompt + 100_000
    if incredible:
        usage = replace(usage, cache_write=0, cache_write_long=0)
    if incredible or not reported.prompt_known:
        fresh = estimate.prompt - estimate.seen_before
        usage = replace(usage, input=fresh, cache_read=estimate.seen_before, input_audio=min(estimate.audio, fresh))
    output_known = final and reported.output_known
    if not output_known or usage.output <= 1:
        # Some hosts never update the 0 or 1 with which a stream's counter begins.
        raised = _with_received(usage, blocks)
        if not output_known or raised.output > _PLAINLY_MORE:
            usage, output_known = raised, False
    if not usage.output_image and has_image_unit(dict(usage.units)):
        # The host does not say how much of the output is images, which may cost twenty times as much as text.
        text = sum(_part_tokens(block) for block in blocks if type(block) in (Text, Call))
        if (rest := usage.output - usage.reasoning - usage.output_audio - text) >= _SMALLEST_IMAGE:
            usage, output_known = replace(usage, output_image=rest), False
    return usage, reported.clamped or not (reported.prompt_known and output_known)


def _with_received(usage: Usage, blocks: list[Block]) -> Usage:
    """Raise the output counts to an estimate of what has come."""
    media = [block for block in blocks if type(block) is Media]
    audio = max(usage.output_audio, sum(len(one.data) for one in media if one.kind == "audio") // _SPEECH_CHARACTERS)
    by_tool = dict(usage.units).get(tool_unit(IMAGE_TOOL), 0)  # the price of a call pays for its image
    image = max(usage.output_image, IMAGE_TOKENS * (sum(one.kind == "image" for one in media) - by_tool))
    text = sum(_part_tokens(block) for block in blocks if type(block) is not Media)
    output = max(usage.output, max(text, usage.reasoning) + audio + image)
    return replace(usage, output=output, output_audio=audio, output_image=image)


def estimate_prompt(request: Request) -> Estimate:
    total = request.unread_bytes // 4
    for tool in request.tools:
        total += text_tokens(tool.name) + text_tokens(tool.description) + len(wire.dumps(tool.schema)) // 4
    if request.output and request.output.schema:
        total += len(wire.dumps(request.output.schema)) // 4
    seen_before = 0
    for message in request.messages:
        total += _MESSAGE_TOKENS + sum(map(_part_tokens, message.parts))
        if message.role == "assistant":
            seen_before = total
    media = media_in(request)
    audio = sum(_part_tokens(one) for one in media if one.kind == "audio")
    fetches = any(extra.adds_input for extra in request.extras)
    unknown_size = request.unknown_size or fetches or not all(map(_is_bounded, media))
    return Estimate(max(total, 1), seen_before, unknown_size, audio, _has_long_cache(request))


def _has_long_cache(request: Request) -> bool:
    marked = chain(request.tools, *(message.parts for message in request.messages))
    is_marked = any(getattr(part, "cache", "") not in _SHORT_CACHE for part in marked)
    return is_marked or not _CACHE_OPTIONS.isdisjoint(request.dropped)


def media_in(request: Request) -> list[Media]:
    """The media in a request's messages and tool results."""
    parts = [part for message in request.messages for part in message.parts if type(part) is not Text]
    parts += [inner for part in parts if type(part) is Result for inner in part.parts]
    return [part for part in parts if type(part) is Media]


def _is_bounded(media: Media) -> bool:
    """Whether the estimate is near the most that it can count. A small PDF or video may hold many pages or frames."""
    if media.kind == "image" or media.url:
        return media.kind == "image" and not media.type_in_doubt
    return media.kind == "text" or (media.kind == "audio" and _part_tokens(media) < MAX_DOCUMENT_TOKENS)


def text_tokens(text: str) -> int:
    """Estimate a text's tokens: one for four ASCII characters, and about one for each CJK character."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return (2 * len(text) + 3 * extra_bytes + 7) // 8


def _part_tokens(part: Part | Block) -> int:
    if type(part) is Text or type(part) is Reasoning:
        return text_tokens(part.text)
    if type(part) is Call:
        return text_tokens(part.name) + text_tokens(part.arguments)
    if type(part) is Result:
        return _MESSAGE_TOKENS + sum(map(_part_tokens, part.parts))
    if not isinstance(part, Media):
        return 0
    if part.kind == "text" and part.data:
        return len(part.data) // 5
    return IMAGE_TOKENS if part.kind == "image" else min(IMAGE_TOKENS + len(part.data) // 100, MAX_DOCUMENT_TOKENS)
