"""Rewrites a reply's events on their way to the client, where the gateway does what the upstream did not."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gateway.protocol.types import Delta, End, Event, Finish, Reasoning, ReasoningState, Start, Text

THINK_TAGS = {"<think>": "</think>", "<thought>": "</thought>", "◁think▷": "◁/think▷"}
TAGGED = "tagged"  # the key of a reasoning state that holds thinking in its tags
_MAX_LEADING_SPACE = 64


class Rewriter(ABC):
    """Changes the events of one reply. It may hold some back until later ones, or the end, show what they are."""

    is_spent = False  # it will change nothing more

    @abstractmethod
    def rewrite(self, event: Event) -> Iterable[Event]: ...

    def flush(self) -> Iterable[Event]:
        """What is still held back when the reply has ended."""
        return ()

    def finish(self, finish: Finish) -> Finish:
        return finish


def apply(rewriters: Sequence[Rewriter], events: list[Event], *, last: bool) -> list[Event]:
    """Pass events through each rewriter in turn. `last` means that the reply has ended."""
    for rewriter in rewriters:
        if not rewriter.is_spent:
            events = [new for event in events for new in rewriter.rewrite(event)]
            events += rewriter.flush() if last else ()
    return events


class OpenBlock:
    """A text or reasoning block that a rewriter writes. It starts only with its first text."""

    def __init__(self, block: Text | Reasoning) -> None:
        self._block = block
        self.pieces: list[str] = []

    def write(self, text: str) -> list[Event]:
        if not text:
            return []
        self.pieces.append(text)
        return [Delta(text)] if len(self.pieces) > 1 else [Start(self._block), Delta(text)]

    def end(self, **changes: object) -> list[Event]:
        text, self.pieces = "".join(self.pieces), []
        return [End(replace(self._block, text=text, **changes))] if text else []


class Markers:
    """Finds the first of some strings in a text that arrives in pieces, wherever the pieces are cut."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers = markers
        self._openings = {marker[:size] for marker in markers for size in range(1, len(marker))}
        self._initials = {marker[0] for marker in markers}
        self._longest = max(map(len, markers))
        self._held = ""

    def split(self, piece: str) -> tuple[str, str, str]:
        """The text that is surely before any marker, then the marker and what follows it, if one has come."""
        text, self._held = self._held + piece, ""
        if self._initials.isdisjoint(text):
            return text, "", ""
        if found := [(at + len(marker), at) for marker in self._markers if (at := text.find(marker)) >= 0]:
            end, start = min(found)
            return text[:start], text[start:end], text[end:]
        starts = range(max(len(text) - self._longest + 1, 0), len(text))
        cut = next((at for at in starts if text[at:] in self._openings), len(text))
        self._held = text[cut:]
        return text[:cut], "", ""

    def release(self) -> str:
        held, self._held = self._held, ""
        return held


class StopStrings(Rewriter):
    """Ends the answer at the first stop string that the upstream could not be given."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._markers = Markers(stops)
        self._text: OpenBlock | None = None
        self._found = ""

    def rewrite(self, event: Event) -> Iterable[Event]:
        if self._found:
            return ()
        if self._text is None:
            if type(event) is not Start or type(event.block) is not Text:
                return (event,)
            self._text = OpenBlock(event.block)
            return ()
        if type(event) is Delta:
            before, self._found, _ = self._markers.split(event.text)
            return self._text.write(before) + (self._text.end() if self._found else [])
        if type(event) is not End:
            return (event,)
        text, self._text = self._text, None
        return text.write(self._markers.release()) + text.end()

    def finish(self, finish: Finish) -> Finish:
        return Finish("stop", finish.usage, self._found) if self._found else finish


class ThinkTags(Rewriter):
    """Makes reasoning of the thinking that some hosts leave in tags at the start of the answer."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._head: str | None = None  # the first text so far, until it shows whether it opens with a tag
        self._tag = ""
        self._closing: Markers | None = None  # inside the tags
        self._thought, self._answer = OpenBlock(Reasoning()), OpenBlock(Text(""))

    def rewrite(self, event: Event) -> Iterable[Event]:
        if self._head is None and not self.is_spent and event == Start(Text("")):
            self._head = ""
        elif self.is_spent or self._head is None or not isinstance(event, Delta | End):
            yield event
        elif type(event) is Delta:
            yield from self._read(event.text) if self._tag else self._look_for_tag(self._head + event.text)
        else:
            self.is_spent = True
            if self._closing:
                yield from self._thought.write(self._closing.release()) + self._end_thought()
            yield from self._answer.write("" if self._tag else self._head) + self._answer.end()

    def _look_for_tag(self, head: str) -> Iterator[Event]:
        self._head, opening = head, head.lstrip()
        self._tag = next(filter(opening.startswith, THINK_TAGS), "")
        if self._tag:
            self._closing = Markers([THINK_TAGS[self._tag]])
            yield from self._read(opening.removeprefix(self._tag))
        elif len(head) > _MAX_LEADING_SPACE or not any(tag.startswith(opening) for tag in THINK_TAGS):
            self.is_spent = True
            yield from self._answer.write(head)

    def _read(self, text: str) -> Iterator[Event]:
        if self._closing:
            thought, closed, text = self._closing.split(text)
            yield from self._thought.write(thought if self._thought.pieces else thought.lstrip())
            if closed:
                self._closing = None
                yield from self._end_thought()
        yield from self._answer.write(text if self._answer.pieces else text.lstrip())

    def _end_thought(self) -> list[Event]:
        tagged = f"{self._tag}{''.join(self._thought.pieces)}{THINK_TAGS[self._tag]}"
        return self._thought.end(seal=ReasoningState(self._issuer, {TAGGED: tagged}))
