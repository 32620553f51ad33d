"""Turning what a reply used into a charge, at the prices that were in force when its request began."""

from msgspec.structs import replace

from gateway.accounts.keys import Caller
from gateway.billing import money
from gateway.billing.ledger import Charge
from gateway.billing.pricing import bills, prices
from gateway.billing.pricing.prices import MILLION, Prices
from gateway.endpoints.base import Measured, ProxyRequest
from gateway.routing.targets import Target


def charge(
    caller: Caller, request: ProxyRequest, model: str, target: Target, measured: Measured, began: float
) -> Charge:
    """The charge for one reply. `model` is the name that is billed."""
    usage, standard = measured.charged, target.prices or prices.FREE
    tier = _tier_charged(request, target, measured.service_tier)
    above, listed = prices_at(target, tier, began).tier_for(usage.prompt)
    basis = {
        "service_tier": tier,
        "above": above,
        "time_multiplier": _shown(standard.time_multiplier(began)),
        "multiplier": _shown(caller.multiplier),
    }
    upstream_cost, minimum = measured.vendor_cost, 0
    if upstream_cost is None:
        costs = standard.upstream and _in_force(standard.upstream, measured.service_tier or tier, began)
        upstream_cost = bills.cost(usage, costs.for_prompt(usage.prompt) if costs else listed)
    elif standard.markup is not None:
        minimum = -(-upstream_cost * standard.markup * caller.multiplier // MILLION**2)
    return Charge(
        caller.key_id,
        model,
        usage,
        prices.multiply(listed, caller.multiplier),
        measured.estimated,
        upstream_cost,
        tuple((name, value) for name, value in basis.items() if value),
        minimum,
        own_use=caller.unlimited,
        has_plan=caller.has_plan and not caller.unlimited,
        cost_is_known=measured.vendor_cost is not None or standard.upstream is not None,
    )


def waived(owed: Charge) -> Charge:
    """A charge of nothing that keeps the upstream's cost, so that the operator sees the loss."""
    return replace(owed, prices=prices.FREE, minimum=0, basis=())


def tier_asked(request: ProxyRequest, target: Target) -> str | None:
    """The service tier that the target is asked for, unless it is the standard one."""
    tier = request.service_tier(target)
    return None if not tier or tier in prices.STANDARD_TIERS else tier


def prices_at(target: Target, tier: str | None, moment: float) -> Prices:
    """A target's prices for a service tier at a time. What has no price is free, and only for unlimited accounts."""
    return _in_force(target.prices or prices.FREE, tier, moment)


def _in_force(standard: Prices, tier: str | None, moment: float) -> Prices:
    return prices.multiply(standard.for_service(tier) or standard, standard.time_multiplier(moment))


def _tier_charged(request: ProxyRequest, target: Target, served: str | None) -> str | None:
    """The tier that served, which a vendor's account may choose by default. Else the one that was asked for."""
    if served in prices.STANDARD_TIERS:
        return None
    is_priced = served and target.prices and target.prices.for_service(served)
    return served if is_priced else tier_asked(request, target)


def _shown(millionths: int) -> str | None:
    return None if millionths == MILLION else money.show_factor(millionths)
