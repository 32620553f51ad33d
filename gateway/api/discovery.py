"""The model list, and the liveness check."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, partial

from flask import Blueprint, Response, request

from gateway.accounts.group_access import Access
from gateway.api import replies, request_parsing
from gateway.base import tasks
from gateway.billing import limits
from gateway.protocol import fields, wire
from gateway.protocol.translate import CODECS
from gateway.protocol.types import ModelCard
from gateway.relay.admission import scopes_of
from gateway.routing import by_group, price_list, table
from gateway.routing.table import RoutingTable

routes = Blueprint("discovery", __name__)


@routes.get("/healthz")
def health() -> Response:
    return replies.json({"status": "ok"})


@routes.get("/v1/models")
@routes.get("/v1beta/models")
def models() -> Response:
    caller = request_parsing.caller(request)
    allowed = tuple(scope.limits.models for scope in scopes_of(caller) if scope.limits.models is not None)
    lists = table.current(caller.config_version).derived(_lists_of)
    return Response(lists(request_parsing.format_of(request), allowed, caller.groups), content_type="application/json")


@routes.get("/v1/models/<path:name>")
@routes.get("/v1beta/models/<path:name>")
def model(name: str) -> Response:
    """One model's entry. Any name that would be served has one, with the limits of the model that would serve it."""
    caller = request_parsing.caller(request)
    routing, name = table.current(caller.config_version), fields.model_name(name)
    group, route = by_group.route(routing, caller.groups, name, None)
    limits.check_model(scopes_of(caller), name, route.name, route.aliases)
    card = price_list.card_of(routing.within(group.providers), name)
    if card is None:
        profile, now = route.targets[0].profile, datetime.fromtimestamp(int(time.time()), UTC)
        card = ModelCard(name, now, profile.context_window, profile.output_limit, route.kind)
    return replies.json(CODECS[request_parsing.format_of(request)].model_entry(card))


def _lists_of(routing: RoutingTable) -> Callable[..., bytes]:
    """A table's model lists, by format, lists of allowed models and groups. Each is encoded once: it can be long."""

    @lru_cache(maxsize=32)
    def encoded(wire_format: str, allowed: tuple[tuple[str, ...], ...], groups: tuple[Access, ...]) -> bytes:
        scopes = tuple(limits.Scope("key", 0, limits.Limits(models=names)) for names in allowed)
        cards = partial(price_list.cards, routing, scopes, groups)
        return tasks.offload(lambda: wire.dumps(CODECS[wire_format].model_list(cards())))

    return encoded
