"""Orders a reply's content into events. Blocks never overlap: each is a Start, any Deltas, then an End."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from gateway.protocol import arguments, wire
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Cited,
    Delta,
    End,
    Event,
    Media,
    Reasoning,
    Searched,
    Source,
    Start,
    Text,
    Unknown,
)

# Limits that keep the work and the output proportional to the reply's size.
_MAX_CHECKS = 16  # attempts to parse a call's arguments so far. Only braces inside its strings make one fail
_MAX_CITED = 4_000_000  # characters of sources, since one long address can be cited any number of times
_MAX_SKIPPED = 16


class _Pending:
    __slots__ = ("block", "checks", "cited", "closed", "held", "is_text", "pieces", "started")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.is_text = type(block) is Text
        self.pieces: list[str] = []
        self.held: list[str] = []  # a call's arguments, from the first piece that may not simply continue them
        self.cited: list[Citation] = []  # sent after the block's End
        self.checks: dict[int, bool] = {}  # whether a call was whole, by its number of pieces
        self.started = False
        self.closed = False


class Blocks:
    """Turns an upstream's content blocks, however they interleave, into an ordered series of events.

    A reader calls `open`, `feed` and `close` with a key of its choice for each block, and `take` gives the events. The
    oldest open block streams; later ones wait until it closes. A text block starts only with its first text, so an
    upstream that fails before then has sent no content.
    """

    def __init__(self) -> None:
        self.visible = 0  # characters of answer text so far
        self.done: list[Block] = []
        self._open: dict[Hashable, _Pending] = {}
        self._queue: deque[_Pending] = deque()
        self._events: list[Event] = []
        self._cited = 0
        self._skipped: set[str] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def open(self, key: Hashable, block: Block) -> None:
        if type(block) is Call and not block.name:
            raise ValueError("a call has no name")
        self.close(key)
        self._open[key] = pending = _Pending(block)
        self._queue.append(pending)
        self._advance()

    def feed(self, key: Hashable, text: str) -> None:
        if type(text) is not str:
            raise TypeError("a piece of text is not a string")
        if not text:
            return
        pending = self._open[key]
        if pending.is_text:
            self.visible += len(text)
        elif not pending.pieces and type(pending.block) is Call and text.isspace():
            return
        pending.pieces.append(text)
        if pending.started:
            self._events.append(Delta(text))
        else:
            self._advance()

    def feed_arguments(self, key: Hashable, piece: str) -> str:
        """Feed a piece of a call's JSON arguments, and return what goes on now. A doubtful one waits for `release`."""
        pending = self._open[key]
        if pending.held or (self._may_repeat(key, piece) if pending.pieces else arguments.opens_oddly(piece)):
            pending.held += [piece] if piece else []
            return ""
        self.feed(key, piece)
        return piece

    def release(self, key: Hashable, whole: str = "") -> str:
        """Feed and return what a call's held pieces come to, unless the upstream has stated its `whole` arguments."""
        if key not in self._open or not (self._open[key].held or whole):
            return ""
        held, sent = self._open[key].held, self.text_of(key)
        if whole and whole.startswith(sent):
            rest = whole[len(sent) :]
        else:
            rest = arguments.remainder(sent, held) if held else ""
        held.clear()
        self.feed(key, rest)
        return rest

    def text_of(self, key: Hashable) -> str:
        return "".join(self._open[key].pieces) if key in self._open else ""

    def is_holding(self, key: Hashable) -> bool:
        return key in self._open and bool(self._open[key].held)

    def has_text(self, key: Hashable) -> bool:
        return key in self._open and bool(self._open[key].pieces)

    def is_complete_call(self, key: Hashable) -> bool:
        """Whether an open tool call's arguments already form a whole JSON object."""
        pending = self._open[key]
        pieces, held, checks = pending.pieces, pending.held, pending.checks
        size, tail = len(pieces) + len(held), "".join(piece[-64:] for piece in (held or pieces)[-8:])
        if size not in checks and len(checks) < _MAX_CHECKS and tail.rstrip().endswith(("}", '}"') if held else "}"):
            sent = "".join(pieces)
            checks[size] = wire.to_object(sent + (arguments.remainder(sent, held) if held else "")) is not None
        return checks.get(size, False)

    def close(self, key: Hashable, *, cut: bool = False, **changes: Any) -> None:
        """Close a block and apply `changes` to its fields.

        A call with no arguments gets `{}`, unless `cut` says that the output limit ended it before they began.
        """
        if key not in self._open:
            return
        self.release(key)
        if isinstance(self._open[key].block, Call) and not self._open[key].pieces and not cut:
            self.feed(key, "{}")
        pending = self._open.pop(key)
        pending.block = replace(pending.block, **changes)
        pending.closed = True
        self._advance()

    def close_all(self, *, cut: bool = False) -> None:
        keys = list(self._open)
        for key in keys:
            self.close(key, cut=cut and key == keys[-1])

    def add(self, block: Reasoning | Searched | Media) -> None:
        """Add a block that arrives whole and has no text to stream."""
        key = object()
        self.open(key, block)
        self.close(key)

    def cite(self, citations: Iterable[Citation]) -> None:
        """Attach citations to the text so far. Spans are clamped, because vendors' are not always inside the text."""
        kept = []
        for citation in citations:
            end = min(max(citation.end, 0), self.visible)
            self._cited += len(citation.source.url) + len(citation.source.title)
            if self._cited > _MAX_CITED or not citation.source.url:
                self.skip("citations")
            else:
                kept.append(Citation(citation.source, min(max(citation.start, 0), end), end))
        if self._queue:
            self._queue[-1].cited += kept
        elif kept:
            self._events.append(Cited(tuple(kept)))

    def skip(self, name: object) -> None:
        """Report content that has no neutral form.

        The name comes from the upstream and goes into a header and the log, so it is sanitised.
        """
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", str(name)[:60])
        if name not in self._skipped and len(self._skipped) < _MAX_SKIPPED:
            self._skipped.add(name)
            self._events.append(Unknown(name))

    def take(self) -> list[Event]:
        """Return the events produced since the last call."""
        events, self._events = self._events, []
        return events

    def so_far(self) -> list[Block]:
        """Every block received, closed or not."""
        return self.done + [_whole(pending) for pending in self._queue]

    def _may_repeat(self, key: Hashable, piece: str) -> bool:
        if "{" not in piece or not piece.lstrip().startswith("{"):
            return False
        return arguments.restates(piece, self._open[key].pieces) or self.is_complete_call(key)

    def _advance(self) -> None:
        while self._queue:
            head = self._queue[0]
            if not head.started and (head.pieces or _starts_without_text(head.block)):
                head.started = True
                self._events.append(Start(head.block))
                self._events += map(Delta, head.pieces)
            if not head.closed:
                return
            self._queue.popleft()
            if head.started:
                self.done.append(_whole(head))
                self._events.append(End(self.done[-1]))
            if head.cited:
                self._events.append(Cited(tuple(head.cited)))


def _starts_without_text(block: Block) -> bool:
    return isinstance(block, Call | Searched | Media) or (isinstance(block, Reasoning) and block.seal is not None)


def _whole(pending: _Pending) -> Block:
    block, text = pending.block, "".join(pending.pieces)
    if isinstance(block, Call):
        return replace(block, arguments=text)
    return block if isinstance(block, Searched | Media) else replace(block, text=text)


def source_of(page: wire.Json) -> Source:
    """The Source for a vendor's object that describes a web page."""
    return Source(str(page.get("url") or page.get("uri") or ""), str(page.get("title") or ""))


def locate(citation: Citation, starts: Sequence[int]) -> tuple[int, Citation]:
    """Find the text in which a citation ends, given the offset at which each text starts.

    Returns that text's index, and the citation with offsets counted from that text's start.
    """
    index = max(bisect_left(starts, citation.end) - 1, 0)
    return index, Citation(citation.source, max(citation.start - starts[index], 0), citation.end - starts[index])


def fold(events: Iterable[Event]) -> tuple[list[Block], list[Citation]]:
    """Collect a reply's events into its finished blocks and citations."""
    blocks: list[Block] = []
    citations: list[Citation] = []
    for event in events:
        if isinstance(event, End):
            blocks.append(event.block)
        elif isinstance(event, Cited):
            citations += event.citations
    return blocks, citations
