"""Giving imported things names that are allowed here and not taken. Letter case tells no two names apart."""

from collections.abc import Iterable, Sequence

from gateway import store
from gateway.base import inputs

_ROOM = 20  # for a suffix


def printable(name: str) -> str:
    """A name without what `inputs.name` refuses. It may be blank."""
    if not name.isprintable():
        name = "".join(letter if letter.isprintable() else " " for letter in name)
    return (name if len(name) <= inputs.MAX_NAME else name[: inputs.MAX_NAME - _ROOM]).strip()


def free(table: str, wanted: Sequence[str], blank: str, reserved: Iterable[str] = ()) -> list[str]:
    """A name for each. The first to want one gets it, and the others get it with a number."""
    taken = {*reserved, *(folded for (folded,) in store.rows(f"SELECT folded FROM {table}"))}
    names = [name if inputs.fold(name) else blank for name in map(printable, wanted)]
    clashing = []
    for index, folded in enumerate(map(inputs.fold, names)):
        if folded in taken:
            clashing.append(index)
        taken.add(folded)
    last: dict[str, int] = {}
    for index in clashing:
        start = names[index][: inputs.MAX_NAME - _ROOM]
        folded = inputs.fold(start)
        while inputs.fold(names[index]) in taken:
            last[folded] = last.get(folded, 1) + 1
            names[index] = f"{start}-{last[folded]}"
        taken.add(inputs.fold(names[index]))
    return names
