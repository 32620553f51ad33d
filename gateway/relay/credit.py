"""Holding credit for one request: what it may cost at the target that is being tried, and waiting for room."""

import time
from collections.abc import Mapping
from functools import cache, partial

from msgspec.structs import replace

from gateway import store
from gateway.accounts.keys import Caller
from gateway.billing import holds
from gateway.billing.pricing import bills, prices, units
from gateway.billing.pricing.prices import MILLION, Prices
from gateway.endpoints.base import ProxyRequest
from gateway.protocol import body_patch
from gateway.protocol.destination import Destination
from gateway.protocol.types import Usage
from gateway.relay import admission, metering
from gateway.relay.client import Client
from gateway.routing.targets import Target

# Where a model's output limit is not known, no cap is sent while the credit could pay for this many tokens.
UNCAPPED_TOKENS = 128_000
# What is held for a vendor-run tool whose calls the request does not limit, and for the text that each call brings in.
TOOL_CALLS, TOKENS_FROM_CALL = 10, 10_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class ClientLeftError(Exception):
    """The client went away while its request waited or ran."""


class RequestCredit:
    """One request's hold. It is placed for the first target that is tried, and resized for each later one."""

    def __init__(
        self, request_id: str, caller: Caller, request: ProxyRequest, model: str, began: float, client: Client
    ) -> None:
        self._request_id, self._caller, self._request = request_id, caller, request
        self._model, self._client = model, client
        self._began = began  # the moment whose prices apply
        self._wait_until = time.monotonic() + store.settings().credit_wait_seconds

    def cover(self, target: Target, to: Destination) -> int | None:
        """Hold credit for an attempt. Returns the output limit to impose on it, or None if it may run as asked.

        Raises NoCreditError if the credit cannot cover this target, and GatewayError if a limit refuses the request.
        """
        need = self._need(target, to)
        while True:
            try:
                limit = holds.place(need, may_wait=time.monotonic() < self._wait_until)
            except holds.MustWaitError:
                self._wait(need)
            else:
                return limit if limit < need.asked else None

    def _wait(self, need: holds.HoldRequest) -> None:
        """Wait for other requests to settle. They may be on any worker, so only the database can tell."""
        pause, wake = _FIRST_PAUSE, self._client.wake
        while True:
            wake.wait(pause)
            wake.clear()
            if self._client.gone:
                raise ClientLeftError
            if time.monotonic() >= self._wait_until or not holds.must_wait(need):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _need(self, target: Target, to: Destination) -> holds.HoldRequest:
        request, caller, estimate = self._request, self._caller, self._request.estimate
        ordered, usual = request.units_ordered(to), self._prices(target, estimate.prompt)
        asked = body_patch.output_limit(target.body_patches, request.output_limit(target))
        # Each tool that is offered may well be called, so the credit must cover that much.
        certain = tuple((unit, 1 if units.is_tool(unit) else most or 1) for unit, most in ordered.items())
        fees = bills.cost(Usage(units=certain), usual) if certain or usual.units else 0
        audio_surcharge = estimate.audio * max((usual.of("input_audio") or 0) - usual.input, 0) // MILLION
        short_write = usual.cache_write if target.profile.cache_marks else 0
        write = max(usual.cache_write_long if estimate.long_cache else short_write, usual.input)
        # A long write that the client marks can double the prompt's cost, so the credit must cover it.
        input_price = write if estimate.long_cache and target.profile.cache_marks else usual.input
        return holds.HoldRequest(
            request_id=self._request_id,
            user_id=caller.user_id,
            key_id=caller.key_id,
            unlimited=caller.unlimited,
            has_plan=caller.has_plan,
            model=self._model,
            prompt=estimate.prompt,
            asked=UNCAPPED_TOKENS if asked is None else asked,
            choices=request.choices,
            prices=replace(bills.with_highest_output(usual, ordered), input=input_price),
            scopes=admission.scopes_of(caller),
            uncapped=asked is None,
            can_lower=request.can_lower_limit,
            fees=fees + audio_surcharge,
            unknown_cost=self._unknown_cost(target, usual, ordered),
            margin=estimate.prompt * (write - input_price) // MILLION,
            probably_cached=cache(partial(request.probably_cached, target)),
        )

    def _unknown_cost(self, target: Target, usual: Prices, ordered: Mapping[str, int | None]) -> int:
        """The most that further tool calls, and input of unknown size, are likely to add."""
        if most_usage := self._request.most_usage():
            return bills.cost(most_usage, usual)
        estimate = self._request.estimate
        calls = {unit: most or TOOL_CALLS for unit, most in ordered.items() if units.is_tool(unit)}
        if not (calls or estimate.unknown_size):
            return 0
        largest = target.profile.context_window or holds.ANY_SIZE
        if not estimate.unknown_size:
            largest = min(largest, estimate.prompt + sum(calls.values()) * TOKENS_FROM_CALL)
        more_input = max(largest * self._prices(target, largest).input - estimate.prompt * usual.input, 0) // MILLION
        return more_input + sum((count - 1) * (usual.of(unit) or 0) for unit, count in calls.items())

    def _prices(self, target: Target, prompt: int) -> Prices:
        """What the caller would pay. A vendor that is asked for another service tier may serve at its standard one."""
        tiers = {None, metering.tier_asked(self._request, target)}
        highest = prices.max_prices(metering.prices_at(target, tier, self._began).for_prompt(prompt) for tier in tiers)
        return prices.multiply(highest, self._caller.multiplier)
