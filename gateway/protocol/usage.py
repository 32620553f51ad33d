"""Token counts: normalises the figures that vendors report, and estimates those that are missing."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import wire
from gateway.protocol.types import Block, Call, Media, Part, Reasoning, Request, Result, Text, Usage

MAX_COUNT = 1_000_000_000
MAX_SEARCHES = 10_000
IMAGE_TOKENS = 1_600
MAX_DOCUMENT_TOKENS = 50_000
_MESSAGE_TOKENS = 4


class Reported(Struct, frozen=True):
    """The usage that an upstream reported. A missing or impossible total is zero here, and marked as unknown."""

    usage: Usage = Usage()
    prompt_known: bool = False
    output_known: bool = False
    clamped: bool = False  # whether the cache counts had to be corrected
    unlisted: Usage | None = None  # tokens that the vendor charges for but leaves out of its totals
    tier: str | None = None  # the service tier at which the vendor says that it served
    cost: int | None = None  # what the vendor says that it charges, in nano-dollars


class Estimate(Struct, frozen=True):
    """The gateway's own estimate of a prompt's tokens."""

    prompt: int
    seen_before: int  # the tokens up to the last assistant turn, which the vendor has probably cached
    unknown_size: bool = False  # the prompt holds something, such as a linked file, whose tokens cannot be estimated
    audio: int = 0  # how many of the tokens are audio


def count(value: Any, high: int = MAX_COUNT) -> int | None:
    """A reported counter, or None if it is absent or impossible."""
    return int(value) if type(value) in (int, float) and 0 <= value <= high and value == int(value) else None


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
    prompt: Any,
    output: Any,
    *,
    read: Any = 0,
    written: Any = 0,
    long: Any = 0,
    reasoning: Any = 0,
    searches: Any = 0,
    tier: Any = None,
) -> Reported:
    """Split a vendor's prompt and output totals into buckets that do not overlap.

    `read` and `written` are the prompt's cache reads and writes, and `long` is the long-lived part of `written`. Each
    part is clamped to its total, because vendors sometimes report a larger one.
    """
    total, out = count(prompt) or 0, count(output)
    cache_read = min(count(read) or 0, total)
    cache_write = min(count(written) or 0, total - cache_read)
    write_long = min(count(long) or 0, cache_write)
    usage = Usage(
        input=total - cache_read - cache_write,
        cache_read=cache_read,
        cache_write=cache_write - write_long,
        cache_write_long=write_long,
        output=out or 0,
        reasoning=min(count(reasoning) or 0, out or 0),
        searches=count(searches, MAX_SEARCHES) or 0,
    )
    # Some hosts fill in zeros when they count nothing.
    blank = not total and not out
    prompt_known = count(prompt) is not None and not blank
    clamped = (read or 0, written or 0) != (cache_read, cache_write)
    served = tier[:40].lower() if isinstance(tier, str) and tier else None
    return Reported(usage, prompt_known, out is not None and not blank, clamped, tier=served)


def add(first: Usage, second: Usage) -> Usage:
    return Usage(*(getattr(first, name) + getattr(second, name) for name in Usage.__struct_fields__))


def settle_counts(reported: Reported, estimate: Estimate, received: Iterable[Block], final: bool) -> tuple[Usage, bool]:
    """The usage to show and charge, and whether any of it is an estimate."""
    usage = reported.usage
    if not reported.prompt_known:
        usage = replace(usage, input=estimate.prompt - estimate.seen_before, cache_read=estimate.seen_before)
    if not (final and reported.output_known):
        usage = replace(usage, output=max(usage.output, sum(map(_part_tokens, received))))
    return usage, reported.clamped or not (final and reported.prompt_known and reported.output_known)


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
    return Estimate(max(total, 1), seen_before)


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
