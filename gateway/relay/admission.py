"""Deciding whether a request may run, and where: its route, and the targets that have a price for it."""

import logging

from msgspec import Struct, structs

from gateway.accounts.keys import Caller
from gateway.base.messages import Message, from_stored, to_stored
from gateway.billing import limits
from gateway.billing.pricing import units
from gateway.endpoints.base import ProxyRequest
from gateway.protocol.errors import GatewayError, UnpricedError, unavailable
from gateway.relay import metering, upstream_errors
from gateway.routing import by_group, table
from gateway.routing.table import Route
from gateway.routing.targets import Target

log = logging.getLogger(__name__)


class Admission(Struct, frozen=True):
    """Where an admitted request may be served."""

    route: Route
    targets: list[Target]


def find_route(caller: Caller, request: ProxyRequest) -> tuple[Caller, Route]:
    """The caller, now in the one group that serves the request's model, and the route in that group.

    A refusal loses its advice to run a command, which is for the operator.
    """
    routes = table.current(caller.config_version)
    try:
        group, route = by_group.route(routes, caller.groups, request.model, request.kind)
    except GatewayError as error:
        is_owners_first_try = caller.unlimited and not routes.mappings
        if isinstance(error.message, Message) and not is_owners_first_try:
            error.message = from_stored(to_stored(error.message))
        raise
    if len(caller.groups) > 1:
        caller = structs.replace(caller, groups=(group,), multiplier=group.multiplier)
    return caller, route


def may_run_other_models(caller: Caller) -> bool:
    """Whether a tool or an option may name a second model, which neither limits nor a group would get to judge."""
    is_limited = any(scope.limits.models is not None for scope in scopes_of(caller))
    return not is_limited and not any(group.is_limited for group in caller.groups)


def check_allowed(caller: Caller, request: ProxyRequest, route: Route) -> None:
    limits.check_model(scopes_of(caller), request.model, route.name, route.aliases)


def admit(caller: Caller, request: ProxyRequest, route: Route) -> Admission:
    """Find the targets that may serve this caller, or raise the refusal."""
    check_allowed(caller, request, route)
    targets = _usable(caller, route)
    if not route.web_search:  # which only a target's usual format is known to have
        targets = [request.in_best_format(target) for target in targets]
    if request.side_route:
        targets = [target.on_side_route(request.side_route) for target in targets]
    return Admission(route, _with_service_tier(caller, request, route, targets))


def scopes_of(caller: Caller) -> tuple[limits.Scope, ...]:
    """The limits of the caller's account and key."""
    return limits.scopes(caller.user_id, caller.user_limits, caller.key_id, caller.key_limits)


def _usable(caller: Caller, route: Route) -> list[Target]:
    model = route.name
    active = [target for target in route.targets if target.upstream.active]
    if not active:
        raise unavailable(Message("No provider of {model} is enabled with a key.", code="no_provider", model=model))
    reachable = [target for target in active if target.root]
    if not reachable:
        log.warning("%r cannot be served: %s", model, active[0].why["url"])
        raise upstream_errors.no_provider(model)
    priced = [target for target in reachable if target.prices is not None or caller.unlimited]
    if not priced:
        message = Message(
            "The model {model} has no price on this gateway, so it cannot be charged for. Ask the operator to set one.",
            code="model_not_priced",
            model=model,
        )
        raise UnpricedError(message, units.needed_for(route.kind), status=402, code="model_not_priced")
    return priced


def _with_service_tier(caller: Caller, request: ProxyRequest, route: Route, targets: list[Target]) -> list[Target]:
    """The targets that have a price for the service tier that they would be asked for."""
    offering = [
        target
        for target in targets
        if caller.unlimited or (target.prices and target.prices.for_service(metering.tier_asked(request, target)))
    ]
    if not offering:
        tier = metering.tier_asked(request, targets[0])
        message = Message(
            "{field}: {model} has no price for the {tier} tier on this gateway. "
            "Leave the field out, or ask the operator to set one.",
            code="tier_not_priced",
            field=request.tier_field,
            model=route.name,
            tier=tier,
        )
        raise UnpricedError(message, (f"tier.{tier}",), param=request.tier_field)
    return offering
