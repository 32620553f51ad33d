"""The event grammar: blocks follow one another, each as Start, any Deltas, End."""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

from msgspec.structs import replace

from gateway.protocol import wire
from gateway.protocol.types import Block, Call, Citation, Cited, Delta, End, Event, Reasoning, Searched, Start, Text


class _Pending:
    __slots__ = ("block", "closed", "pieces", "sent", "started")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.pieces: list[str] = []
        self.sent = 0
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

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def open(self, key: Hashable, block: Block) -> None:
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
        if type(pending.block) is Text:
            self.visible += len(text)
        elif type(pending.block) is Call and not pending.pieces and text.isspace():
            return
        pending.pieces.append(text)
        if pending.started:
            pending.sent += 1
            self._events.append(Delta(text))
        else:
            self._advance()

    def text_of(self, key: Hashable) -> str:
        return "".join(self._open[key].pieces) if key in self._open else ""

    def has_text(self, key: Hashable) -> bool:
        return key in self._open and bool(self._open[key].pieces)

    def is_complete_call(self, key: Hashable) -> bool:
        pieces = self._open[key].pieces
        return bool(pieces) and pieces[-1].rstrip().endswith("}") and wire.to_object("".join(pieces)) is not None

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

    def note(self, event: Event) -> None:
        self._events.append(event)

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
            self._events += map(Delta, head.pieces[head.sent :])
            head.sent = len(head.pieces)
            if not head.closed:
                return
            self._queue.popleft()
            if head.started:
                self.done.append(_whole(head))
                self._events.append(End(self.done[-1]))


def _stands_alone(block: Block) -> bool:
    return isinstance(block, Call | Searched) or (isinstance(block, Reasoning) and block.seal is not None)


def _whole(pending: _Pending) -> Block:
    block, text = pending.block, "".join(pending.pieces)
    if isinstance(block, Call):
        return replace(block, arguments=text)
    return block if isinstance(block, Searched) else replace(block, text=text)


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
