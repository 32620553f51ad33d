"""Remembers, for all workers, the optional hints that a target has refused, so that no later request sends them."""

import logging
from collections import defaultdict
from collections.abc import Collection
from typing import TypedDict

from gateway import store
from gateway.protocol import hints
from gateway.routing.targets import Target

_INSERT = """INSERT INTO refused_hints (provider_id, model, format, hint, request_id)
             SELECT id, ?, ?, ?, ? FROM providers WHERE id = ?
             ON CONFLICT (provider_id, model, format, hint) DO NOTHING"""
_SELECT = "SELECT model, format, hint, request_id FROM refused_hints WHERE provider_id = ? ORDER BY model, format, hint"
_MAX_NAMED_BY_CLIENTS = 200  # targets; each new row makes every worker rebuild its routing table

log = logging.getLogger(__name__)


class RefusedHintRecord(TypedDict):
    """A remembered refusal, for commands, the admin API and pages."""

    model: str
    format: str
    hint: str
    request_id: str  # of the request that met the refusal


def remember(target: Target, names: Collection[str], request_id: str) -> None:
    """Note that a request has worked without these hints, after the target refused it with them."""
    upstream = target.upstream
    if target.named_by_client and len(upstream.refused_hints) >= _MAX_NAMED_BY_CLIENTS:
        return
    log.warning("%r refuses %s for %r, which is sent without it now.", upstream.name, ", ".join(names), target.model)
    rows = [(target.model, target.format, name, request_id, upstream.id) for name in names]
    try:
        store.configure(lambda: [store.execute(_INSERT, row) for row in rows])
    except store.DB_ERRORS as error:
        log.warning("That was not saved: %r", error)


def at(provider_id: int) -> list[RefusedHintRecord]:
    """All that a provider's targets have refused."""
    return [
        RefusedHintRecord(model=model, format=wire_format, hint=hint, request_id=request_id)
        for model, wire_format, hint, request_id in store.rows(_SELECT, (provider_id,))
        if hint in hints.BY_NAME
    ]


def by_target(provider_id: int) -> dict[tuple[str, str], frozenset[str]]:
    """The names of a provider's refused hints, by model and format."""
    found: dict[tuple[str, str], frozenset[str]] = defaultdict(frozenset)
    for row in at(provider_id):
        found[row["model"], row["format"]] |= {row["hint"]}
    return dict(found)
