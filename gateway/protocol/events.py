"""The event grammar: blocks follow one another, each as Start, any Deltas, End."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from gateway.protocol import wire
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Cited,
    Delta,
    End,
    Event,
    Reasoning,
    Searched,
    Source,
    Start,
    Text,
    Unknown,
)

# Limits that keep the work and the output in step with the reply's size.
_MAX_CHECKS = 16  # of whether a call is whole. Only braces inside its strings make a check fail
_MAX_CITED = 4_000_000  # characters of sources, since one long address can be cited any number of times
_MAX_SKIPPED = 16


class _Pending:
    __slots__ = ("block", "checks", "cited", "closed", "is_text", "pieces", "started")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.is_text = type(block) is Text
        self.pieces: list[str] = []
        self.cited: list[Citation] = []  # to follow the block's end
        self.checks: dict[int, bool] = {}  # whether a call was whole, by its number of pieces
        self.started = False
        self.closed = False


class Blocks:
    """Puts an upstream's blocks, however they interleave, into the grammar.

    The oldest open block streams; later ones wait until it closes. A block starts with its first text, so an
    upstream that fails before any has sent no content.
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

    def text_of(self, key: Hashable) -> str:
        return "".join(self._open[key].pieces) if key in self._open else ""

    def has_text(self, key: Hashable) -> bool:
        return key in self._open and bool(self._open[key].pieces)

    def is_complete_call(self, key: Hashable) -> bool:
        pieces, checks = self._open[key].pieces, self._open[key].checks
        tail = "".join(piece[-64:] for piece in pieces[-8:])
        if len(pieces) not in checks and len(checks) < _MAX_CHECKS and tail.rstrip().endswith("}"):
            checks[len(pieces)] = wire.to_object("".join(pieces)) is not None
        return checks.get(len(pieces), False)

    def close(self, key: Hashable, *, cut: bool = False, **changes: Any) -> None:
        """A call with no arguments gets `{}`, unless the output limit cut it off before they began."""
        if key not in self._open:
            return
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

    def add(self, block: Reasoning | Searched) -> None:
        """A block that arrives whole and has no text to stream."""
        key = object()
        self.open(key, block)
        self.close(key)

    def cite(self, citations: Iterable[Citation]) -> None:
        """Sources for the text so far. Vendors' spans are not always inside it."""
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
        """Content that has no neutral form. Its name is the upstream's word, and goes into a header and the log."""
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", str(name)[:60])
        if name not in self._skipped and len(self._skipped) < _MAX_SKIPPED:
            self._skipped.add(name)
            self._events.append(Unknown(name))

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def so_far(self) -> list[Block]:
        """Every block received, closed or not."""
        return self.done + [_whole(pending) for pending in self._queue]

    def _advance(self) -> None:
        while self._queue:
            head = self._queue[0]
            if not head.started and (head.pieces or _stands_alone(head.block)):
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


def _stands_alone(block: Block) -> bool:
    return isinstance(block, Call | Searched) or (isinstance(block, Reasoning) and block.seal is not None)


def _whole(pending: _Pending) -> Block:
    block, text = pending.block, "".join(pending.pieces)
    if isinstance(block, Call):
        return replace(block, arguments=text)
    return block if isinstance(block, Searched) else replace(block, text=text)


def source_of(page: wire.Json) -> Source:
    return Source(str(page.get("url") or page.get("uri") or ""), str(page.get("title") or ""))


def locate(citation: Citation, starts: Sequence[int]) -> tuple[int, Citation]:
    """Which of the texts that begin at `starts` a citation ends in, and the citation counted from there."""
    index = max(bisect_left(starts, citation.end) - 1, 0)
    return index, Citation(citation.source, max(citation.start - starts[index], 0), citation.end - starts[index])


def fold(events: Iterable[Event]) -> tuple[list[Block], list[Citation]]:
    """The whole reply that a run of events describes."""
    blocks: list[Block] = []
    citations: list[Citation] = []
    for event in events:
        if isinstance(event, End):
            blocks.append(event.block)
        elif isinstance(event, Cited):
            citations += event.citations
    return blocks, citations
