"""Turning what a reply used into a charge, at the prices that were in force when its request began."""

from gateway.accounts.keys import Caller
from gateway.billing import money
from gateway.billing.ledger import Charge
from gateway.billing.pricing import prices
from gateway.billing.pricing.prices import Prices
from gateway.endpoints.base import Measured, ProxyRequest
from gateway.routing.targets import Target


def charge(caller: Caller, request: ProxyRequest, model: str, target: Target, measured: Measured) -> Charge:
    """`model` is the name that is billed."""
    usage, served_tier = measured.charged, measured.service_tier
    tier = None if served_tier in prices.STANDARD_TIERS else tier_asked(request, target)
    above, listed = prices_at(target, tier).tier_for(usage.prompt)
    costs = target.prices and target.prices.upstream
    paid = (costs.for_service(served_tier or tier) or costs).for_prompt(usage.prompt) if costs else listed
    multiplier = caller.multiplier != prices.MILLION and money.show_factor(caller.multiplier)
    basis = tuple((n, v) for n, v in (("service_tier", tier), ("above", above), ("multiplier", multiplier)) if v)
    applied = prices.multiply(listed, caller.multiplier)
    return Charge(caller.key_id, model, usage, applied, measured.estimated, prices.cost(usage, paid), basis)


def tier_asked(request: ProxyRequest, target: Target) -> str | None:
    """The service tier that the target is asked for, unless it is the standard one."""
    tier = request.service_tier(target)
    return None if not tier or tier in prices.STANDARD_TIERS else tier


def prices_at(target: Target, tier: str | None) -> Prices:
    """A target's prices for a service tier. An unlimited account may use what has no price, which is then free."""
    standard = target.prices or prices.FREE
    return standard.for_service(tier) or standard
