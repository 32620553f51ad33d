"""Turns what was typed as a model's name into the names under which requests were billed."""

from gateway import store
from gateway.base import inputs
from gateway.usage import rollups

_MAX_NAMES = 500
_BILLED = f"SELECT DISTINCT model FROM rollups WHERE level = {rollups.SITE_DAYS}"


def billed_names(typed: str) -> list[str]:
    """The models of that name in any letter case, or else all whose names hold it. An alias stands for its model."""
    text = inputs.fold(typed)
    aliases = dict(store.rows("SELECT name, alias_of FROM mappings"))
    billed = {name for (name,) in store.rows(_BILLED)}
    holding = [name for name in (*aliases, *billed) if text in inputs.fold(name)]
    found = {name for name in holding if inputs.fold(name) == text} or set(holding)
    while more := {aliases[name] for name in found if aliases.get(name)} - found:
        found |= more
    return sorted(found & billed)[:_MAX_NAMES]
