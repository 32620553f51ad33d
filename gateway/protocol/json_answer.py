"""Makes an ordinary JSON answer of the reply of a model that was given a substitute for its output format."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from gateway.protocol import wire
from gateway.protocol.rewriting import OpenBlock, Rewriter
from gateway.protocol.types import Call, Delta, End, Event, Finish, Start, Text

_FENCED = re.compile(r"[^{]*?```(?:json)?(.*?)(?:\n[ \t]*```|```\s*\Z|\Z)", re.DOTALL | re.IGNORECASE)
_SYNTAX = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_MAX_GUESSES = 16  # each copies the rest of the text


class _Value:
    """Finds where an object or an array ends, in text that arrives in pieces."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = self._escaping = self._has_ended = False

    def take(self, piece: str) -> str:
        """The part of the next piece that belongs to the value."""
        if self._has_ended or not piece:
            return ""
        start, self._escaping = int(self._escaping), False
        for found in _SYNTAX.finditer(piece, start):
            if found[0][0] == "\\":
                self._escaping = len(found[0]) == 1
            elif found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found[0] in "{[" else -1
                if not self._depth:
                    self._has_ended = True
                    return piece[: found.end()]
        return piece


def _json_in(text: str) -> str:
    """The JSON that stands in a code fence or among sentences, or else the text itself."""
    fenced = found[1].strip() if (found := _FENCED.match(text)) else text
    if _is_json(fenced):
        return fenced
    # Without a quotation mark, it is more likely a footnote such as [1].
    values = (span for span in islice(_bracketed(text), _MAX_GUESSES) if '"' in span and _is_json(span))
    return max(values, key=len, default=fenced)


def _bracketed(text: str) -> Iterator[str]:
    """The outermost spans in braces or square brackets."""
    end = 0
    while opening := _OPENING.search(text, end):
        yield (span := _Value().take(text[opening.start() :]))
        end = opening.start() + len(span)


def _is_json(text: str) -> bool:
    try:
        wire.loads(text.encode())
    except ValueError:
        return False
    return True


class JsonAnswer(Rewriter):
    """Makes the answer tool's arguments the reply's text, and takes a code fence or sentences off a written answer."""

    def __init__(self, tool: str) -> None:
        self._tool = tool
        self._answer, self._value = OpenBlock(Text("")), _Value()
        self._preamble: list[str] = []  # text that does not open as JSON, and may yet turn out to hold the answer
        self._reading = ""  # what the open block is: "text" that is undecided, "answer", "preamble" or "surplus"
        self._has_answer = self._has_calls = False

    def rewrite(self, event: Event) -> Iterable[Event]:
        match event:
            case Delta(text) if self._reading:
                return self._read(text)
            case End() if self._reading:
                self._reading = ""
                return self._answer.end()
            case Start(Text(refusal=False)):
                self._reading = "answer" if self._has_answer else "preamble" if self._preamble else "text"
                return ()
            case Start(Call(name=self._tool)):
                self._reading = "surplus" if self._has_answer or self._has_calls else "answer"
                self._has_answer, self._preamble = True, []
                return ()
            case Start(Call()):
                self._has_calls = True
                return [*self.flush(), event]
        return (event,)

    def flush(self) -> Iterable[Event]:
        text, self._preamble = "".join(self._preamble), []
        return self._answer.write(text if self._has_calls else _json_in(text)) + self._answer.end()

    def finish(self, finish: Finish) -> Finish:
        return replace(finish, stop="stop") if finish.stop == "tool_calls" and not self._has_calls else finish

    def _read(self, text: str) -> list[Event]:
        if self._reading == "text" and (text := text.lstrip()):
            self._has_answer = text[0] in "{["
            self._reading = "answer" if self._has_answer else "preamble"
        if self._reading == "preamble":
            self._preamble.append(text)
        return self._answer.write(self._value.take(text)) if self._reading == "answer" else []
