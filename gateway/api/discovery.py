"""The model list, and the liveness check."""

import time
from datetime import UTC, datetime

from flask import Blueprint, Response, request

from gateway.accounts.keys import Caller
from gateway.api import replies, request_parsing
from gateway.billing import limits
from gateway.protocol import fields
from gateway.protocol.translate import CODECS
from gateway.protocol.types import ModelCard
from gateway.routing import price_list, table

routes = Blueprint("discovery", __name__)


@routes.get("/healthz")
def health() -> Response:
    return replies.json({"status": "ok"})


@routes.get("/v1/models")
@routes.get("/v1beta/models")
def models() -> Response:
    caller = request_parsing.caller(request)
    cards = price_list.cards(table.current(caller.config_version), _scopes(caller))
    return replies.json(CODECS[request_parsing.format_of(request)].model_list(cards))


@routes.get("/v1/models/<path:name>")
@routes.get("/v1beta/models/<path:name>")
def model(name: str) -> Response:
    """Any name that would be served has an entry, with the limits of the model that would serve it."""
    caller = request_parsing.caller(request)
    routing, name = table.current(caller.config_version), fields.model_name(name)
    route = routing.route(name, routing.kind_of(name))
    limits.check_model(_scopes(caller), name, route.name)
    card = next((card for card in routing.cards() if card.name == name), None)
    if card is None:
        profile, now = route.targets[0].profile, datetime.fromtimestamp(int(time.time()), UTC)
        card = ModelCard(name, now, profile.context_window, profile.output_limit, route.kind)
    return replies.json(CODECS[request_parsing.format_of(request)].model_entry(card))


def _scopes(caller: Caller) -> tuple[limits.Scope, ...]:
    return limits.scopes(caller.user_id, caller.user_limits, caller.key_id, caller.key_limits)
