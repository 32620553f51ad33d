"""Gives each tool call in a passthrough's history one result, straight after it, as `history` does in a translation."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from gateway.protocol.wire import Json


class Entry(NamedTuple):
    """A message, or one part of a message, with its role in a tool loop."""

    role: Literal["assistant", "result", "other"]
    value: Json
    calls: Sequence[tuple[str, Json]] = ()  # those that an assistant's entry makes, each with its id
    answers: str | None = None  # the id of a result's call; None for a result that needs no pairing
    message: Json | None = None  # the one that holds it, if it is a part


class _Turn:
    """An assistant's entries in a row, their results, and what follows until the assistant speaks again."""

    def __init__(self) -> None:
        self.said: list[Entry] = []
        self.results: list[Entry] = []
        self.rest: list[Entry] = []
        self.unanswered: dict[int, Json] = {}


def paired(
    entries: Iterable[Entry], missing: Callable[[Json], Json], orphan: Callable[[Json], Iterable[Json]]
) -> list[Entry]:
    """The entries in a legal order. `missing` makes a result for a call; `orphan` makes user content of a result."""
    turns = [turn := _Turn()]
    waiting: dict[str, deque[tuple[_Turn, Json]]] = {}
    for entry in entries:
        if entry.role == "assistant":
            if turn.results or turn.rest:
                turns.append(turn := _Turn())
            turn.said.append(entry)
            for call_id, call in entry.calls:
                if not waiting.get(call_id) or waiting[call_id][0][0] is not turn:
                    waiting[call_id] = deque()
                waiting[call_id].append((turn, call))
                turn.unanswered[id(call)] = call
        elif entry.answers is None:
            (turn.results if entry.role == "result" and not turn.rest else turn.rest).append(entry)
        elif waiting.get(entry.answers):
            caller, call = waiting[entry.answers].popleft()
            del caller.unanswered[id(call)]
            caller.results.append(entry)
        else:
            turn.rest += [Entry("other", value, message=entry.message) for value in orphan(entry.value)]
    ordered: list[Entry] = []
    for turn in turns:
        results = turn.results + [Entry("result", missing(call)) for call in turn.unanswered.values()]
        if results and (message := results[0].message) is not results[-1].message:
            results = [result._replace(message=message) for result in results]  # they must all be in one message
        ordered += (*turn.said, *results, *turn.rest)
    return ordered


def regrouped(entries: list[Entry], key: str) -> list[Json]:
    """Put parts back into their messages, under `key`. A result that had no message gets one of the user's."""
    messages = []
    for _, run in groupby(entries, lambda entry: id(entry.message)):
        first, *others = run
        if first.value is first.message:
            messages.append(first.value)
        else:
            messages.append({**(first.message or {"role": "user"}), key: [one.value for one in (first, *others)]})
    return messages
