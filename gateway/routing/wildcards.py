"""Model names with stars in them. Only the star is special, since real names hold brackets and the like."""

from collections.abc import Iterable, Sequence

from gateway.base.errors import InputError


def matches(pattern: str, name: str) -> bool:
    """Whether a name fits a pattern, in any letter case."""
    return _under_stars(pattern, name.casefold()) is not None


def is_one_model(name: str, upstream_model: str | None) -> bool:
    """Whether a name always leads to the same upstream model. A pattern that passes names on does not."""
    return "*" not in name or "*" not in (upstream_model or name)


def fill(template: str, pattern: str, name: str) -> str:
    """A template with each star replaced by what the pattern's star in that place stands for in a name."""
    folded = name.casefold()
    spelt = name if len(name) == len(folded) else folded
    parts = (spelt[span] for span in _under_stars(pattern, folded) or ())
    first, *pieces = template.split("*")
    return first + "".join(next(parts, "*") + piece for piece in pieces)


def _under_stars(pattern: str, folded: str) -> list[slice] | None:
    """The part of a name for which each star stands, or None if the name does not fit."""
    first, *pieces = pattern.casefold().split("*")
    if not pieces or not folded.startswith(first):
        return [] if folded == first else None
    position, spans = len(first), []
    for piece in pieces[:-1]:
        if (end := folded.find(piece, position)) < 0:
            return None
        spans.append(slice(position, end))
        position = end + len(piece)
    return [*spans, slice(position, len(folded) - len(pieces[-1]))] if folded.endswith(pieces[-1], position) else None


def select(listed: Sequence[str], patterns: Iterable[str]) -> list[str]:
    """The models of an upstream's list that fit the patterns. Each pattern must fit at least one."""
    chosen: list[str] = []
    for pattern in filter(None, map(str.strip, patterns)):
        found = [model for model in listed if matches(pattern, model)]
        if not found:
            raise InputError("The upstream lists no model {name!r}.", code="model_not_listed", name=pattern)
        chosen += found
    return list(dict.fromkeys(chosen))
