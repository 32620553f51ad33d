"""One request's account: which targets it may use, its hold, and the one settlement that ends it."""

import logging
import time
from collections.abc import Callable
from typing import Any

from gateway import store
from gateway.accounts.keys import Caller
from gateway.billing import holds, limits, money
from gateway.billing.ledger import Charge
from gateway.billing.pricing import prices
from gateway.billing.pricing.prices import Prices
from gateway.protocol import fit, translate, wire
from gateway.protocol.errors import GatewayError, invalid, unavailable
from gateway.protocol.types import ANTHROPIC, GEMINI, Request, Usage
from gateway.relay.orders import Order
from gateway.routing import table
from gateway.routing.table import Route
from gateway.routing.targets import Target
from gateway.usage import monitoring
from gateway.usage.request_log import Entry

MAX_DROPPED = 50
log = logging.getLogger(__name__)


class Bill:
    def __init__(self, request_id: str, caller: Caller, client_format: str) -> None:
        self.id = request_id
        self.caller = caller
        self.created_at = time.time()
        self.model = ""
        self.route: Route | None = None
        self.target: Target | None = None  # the last one tried
        self.dropped: dict[str, None] = {}
        self.attempts: list[dict[str, Any]] = []
        self.first_token_ms: int | None = None
        self.settled = False
        self._client_format = client_format
        self._stream = False
        self._tiers: dict[Target, str] = {}  # the service tier asked of each target, if not the standard one
        self._began = time.monotonic()

    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self._began) * 1000)

    def admit(self, order: Order) -> tuple[Route, list[Target], int]:
        """Route the order and hold credit. Gives the targets that may serve, and the output limit that is covered."""
        request, caller = order.request, self.caller
        self.model, self._stream = request.model, request.stream
        route = self.route = table.current(caller.config_version).route(request.model, order.kind)
        scopes = scopes_of(caller)
        limits.check_model(scopes, request.model, route.name)
        targets = self._offering(request, route, self._usable(route))
        prompt = order.estimate.prompt
        offers = [self._prices(target, None) for target in targets]  # a vendor may fall back to its standard tier
        offers += [self._prices(target, self._tiers[target]) for target in targets if target in self._tiers]
        need = holds.HoldRequest(
            request_id=self.id,
            user_id=caller.user_id,
            key_id=caller.key_id,
            unlimited=caller.unlimited,
            model=route.name,
            prompt=prompt,
            asked=max(wanted_limit(order, target) for target in targets),
            choices=request.choices,
            prices=prices.multiply(prices.max_prices(offer.for_prompt(prompt) for offer in offers), caller.multiplier),
            scopes=scopes,
        )
        return route, targets, holds.place(need)

    def may_search(self, target: Target) -> bool:
        return self.caller.unlimited or (target.prices is not None and target.prices.search is not None)

    def charge(self, usage: Usage, estimated: bool, served_tier: str | None = None) -> Charge:
        """At the prices in force when the request began. `served_tier` is the vendor's word, if it gave one."""
        assert self.route and self.target
        tier = None if served_tier in prices.STANDARD_TIERS else self._tiers.get(self.target)
        selling, multiplier = self._prices(self.target, tier), self.caller.multiplier
        above, listed = selling.tier_for(usage.prompt)
        buying = self.target.prices and self.target.prices.upstream
        paid = (buying.for_service(served_tier or tier) or buying).for_prompt(usage.prompt) if buying else listed
        times = multiplier != prices.MILLION and money.show_factor(multiplier)
        basis = tuple((n, v) for n, v in (("service_tier", tier), ("above", above), ("multiplier", times)) if v)
        applied = prices.multiply(listed, multiplier)
        return Charge(self.caller.key_id, self.route.name, usage, applied, estimated, prices.cost(usage, paid), basis)

    def settle(
        self,
        outcome: str,
        error: GatewayError | None = None,
        charge: Charge | None = None,
        also: Callable[[], object] | None = None,
        *,
        must_be_now: bool = False,
    ) -> bool:
        """What the database refuses is tried again until it is taken, unless it must be now: that returns False."""
        entry = self._entry(outcome, error)
        try:
            holds.settle(entry, charge, also)
        except store.DB_ERRORS as trouble:
            log.warning("Request %s is not settled yet: %r", self.id, trouble)
            if must_be_now:
                return False
            holds.settle_later(entry, charge, also)
        self.settled = True
        monitoring.request_ended(entry, charge)
        return True

    def dropped_names(self) -> list[str]:
        """Clients choose these names, so they are bounded."""
        return [name[:100] for name in list(self.dropped)[:MAX_DROPPED]]

    def _usable(self, route: Route) -> list[Target]:
        active = [target for target in route.targets if target.upstream.active]
        if not active:
            raise unavailable(f"No provider of {route.name} is enabled with a key.")
        reachable = [target for target in active if target.root]
        if not reachable:
            raise unavailable(f"{route.name} cannot be served: {active[0].why['url']}.")
        priced = [target for target in reachable if target.prices is not None or self.caller.unlimited]
        if not priced:
            message = f"The model {route.name} has no price on this gateway, so it cannot be charged for."
            raise GatewayError(402, f"{message} Ask the operator to set one.", code="model_not_priced")
        return priced

    def _offering(self, request: Request, route: Route, targets: list[Target]) -> list[Target]:
        """Those that have a price for the service tier asked for. Only a relay passes the tier on."""
        tier = wire.storable((request.tier or "").strip().lower()[:40])
        if not tier or tier in prices.STANDARD_TIERS:
            return targets
        self._tiers = {target: tier for target in targets if translate.is_passthrough(request, target.format)}
        offering = [
            target
            for target in targets
            if self.caller.unlimited or (target.prices and target.prices.for_service(self._tiers.get(target)))
        ]
        if not offering:
            field = {ANTHROPIC: "speed", GEMINI: "serviceTier"}.get(request.format, "service_tier")
            problem = f"{route.name} has no price for the {tier} tier on this gateway"
            raise invalid(field, f"{problem}. Leave the field out, or ask the operator to set one.")
        return offering

    def _prices(self, target: Target, tier: str | None) -> Prices:
        standard = target.prices or prices.FREE
        return standard.for_service(tier) or standard

    def _entry(self, outcome: str, error: GatewayError | None) -> Entry:
        target = self.target
        return Entry(
            id=self.id,
            created_at=self.created_at,
            user_id=self.caller.user_id,
            key_id=self.caller.key_id,
            model=self.model,
            outcome=outcome,
            status=error.status if error else 200,
            error=wire.storable(error.message[:500]) if error else None,
            billed_model=self.route.name if self.route else "",
            served_model=target.model if target else None,
            provider=target.upstream.name if target else None,
            route=self.route.tier if self.route else None,
            client_format=self._client_format,
            upstream_format=target.format if target else None,
            stream=self._stream,
            context_window=target.profile.context_window if target else None,
            first_token_ms=self.first_token_ms,
            duration_ms=self.elapsed_ms(),
            dropped=wire.to_text(self.dropped_names()),
            attempts=wire.to_text(self.attempts),
        )


def scopes_of(caller: Caller) -> tuple[limits.Scope, ...]:
    return limits.scopes(caller.user_id, caller.user_limits, caller.key_id, caller.key_limits)


def wanted_limit(order: Order, target: Target) -> int:
    if order.kind != "chat":
        return 0
    return fit.wanted_limit(order.request, target.profile, translate.CODECS[target.format])
