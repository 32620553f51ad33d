"""Deciding whether a request may run, and where: its route, the targets that have a price, and its hold."""

from msgspec import Struct

from gateway.accounts.keys import Caller
from gateway.base.messages import Message
from gateway.billing import holds, limits
from gateway.billing.pricing import prices
from gateway.endpoints.base import ProxyRequest
from gateway.protocol.errors import GatewayError, unavailable
from gateway.relay import metering
from gateway.routing import table
from gateway.routing.table import Route
from gateway.routing.targets import Target


class Admission(Struct, frozen=True):
    """What an admitted request may do."""

    route: Route
    targets: list[Target]
    output_limit: int  # the most that the hold covers


def find_route(caller: Caller, request: ProxyRequest) -> Route:
    return table.current(caller.config_version).route(request.model, request.kind)


def check_allowed(caller: Caller, request: ProxyRequest, route: Route) -> None:
    limits.check_model(scopes_of(caller), request.model, route.name)


def admit(request_id: str, caller: Caller, request: ProxyRequest, route: Route) -> Admission:
    """Check every limit and hold credit for the request, or raise the refusal."""
    check_allowed(caller, request, route)
    targets = _with_service_tier(caller, request, route, _usable(caller, route))
    prompt = request.estimate.prompt
    # A vendor that is asked for another service tier may fall back to its standard one.
    tiers = ((target, tier) for target in targets for tier in {None, metering.tier_asked(request, target)})
    highest = prices.max_prices(metering.prices_at(target, tier).for_prompt(prompt) for target, tier in tiers)
    hold = holds.HoldRequest(
        request_id=request_id,
        user_id=caller.user_id,
        key_id=caller.key_id,
        unlimited=caller.unlimited,
        model=route.name,
        prompt=prompt,
        asked=max(map(request.output_limit, targets)),
        choices=request.choices,
        prices=prices.multiply(highest, caller.multiplier),
        scopes=scopes_of(caller),
    )
    return Admission(route, targets, holds.place(hold))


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
        why = active[0].why["url"]
        raise unavailable(Message("{model} cannot be served: {why}.", code="no_endpoint", model=model, why=why))
    priced = [target for target in reachable if target.prices is not None or caller.unlimited]
    if not priced:
        message = Message(
            "The model {model} has no price on this gateway, so it cannot be charged for. Ask the operator to set one.",
            code="model_not_priced",
            model=model,
        )
        raise GatewayError(402, message, code="model_not_priced")
    return priced


def _with_service_tier(caller: Caller, request: ProxyRequest, route: Route, targets: list[Target]) -> list[Target]:
    """The targets that have a price for the service tier that they would be asked for."""
    offering = [
        target
        for target in targets
        if caller.unlimited or (target.prices and target.prices.for_service(metering.tier_asked(request, target)))
    ]
    if not offering:
        message = Message(
            "{field}: {model} has no price for the {tier} tier on this gateway. "
            "Leave the field out, or ask the operator to set one.",
            code="tier_not_priced",
            field=request.tier_field,
            model=route.name,
            tier=metering.tier_asked(request, targets[0]),
        )
        raise GatewayError(400, message, param=request.tier_field)
    return offering
