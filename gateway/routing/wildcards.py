"""Model names with stars in them. Only the star is special, since real names hold brackets and the like."""

from collections.abc import Iterable, Sequence

from gateway.base.errors import InputError


def matches(pattern: str, name: str) -> bool:
    """Whether a name fits a pattern, in any letter case."""
    name, (first, *pieces) = name.casefold(), pattern.casefold().split("*")
    if not pieces or not name.startswith(first):
        return name == first
    position = len(first)
    for piece in pieces[:-1]:
        position = name.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return name.endswith(pieces[-1], position)


def select(listed: Sequence[str], patterns: Iterable[str]) -> list[str]:
    """The models of an upstream's list that fit the patterns. Each pattern must fit at least one."""
    chosen: list[str] = []
    for pattern in filter(None, map(str.strip, patterns)):
        found = [model for model in listed if matches(pattern, model)]
        if not found:
            raise InputError("The upstream lists no model {name!r}.", code="model_not_listed", name=pattern)
        chosen += found
    return list(dict.fromkeys(chosen))
