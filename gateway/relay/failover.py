"""Which candidate to try after a failure, and which error ends the request when none is left."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import SilenceError, UpstreamError
from gateway.relay.upstream_errors import for_client, no_provider, rate_limited
from gateway.routing import guesses, key_pool
from gateway.routing.breakers import Breakers
from gateway.routing.key_pool import Candidate
from gateway.routing.targets import Target
from gateway.upstreams import transport, urls

MAX_ATTEMPTS = 8
# An outage is seldom one key's, so a target soon goes behind the others, and gets only so much of a request's time.
FAULTS_IN_TURN, SECONDS_FOR_FAULTS = 2, 30


class Failover:
    """The candidates that one request has left, in the order in which to try them."""

    def __init__(self, candidates: list[Candidate], model: str, breakers: Breakers) -> None:
        self._model, self._breakers = model, breakers
        self._cooling = {one.name: (one.target, one.cooldown) for one in candidates if one.cooldown}
        self._left = [one for one in candidates if one.cooldown is None]
        # A cooldown of our own choosing is a guess, and trying such a key beats a certain refusal. An outage may well
        # be over, so those keys follow the ready ones. Of the others, one is tried if no key at all is ready.
        guessed = [one for one in candidates if one.cooldown and not one.cooldown.from_retry_after]
        guessed.sort(key=lambda one: self._cooling[one.name][1].until)
        outages = [one for one in guessed if self._cooling[one.name][1].reason == "server"]
        has_ready = any(not breakers.is_open(one.target) for one in self._left)
        self._left += outages or ([] if has_ready else guessed[:1])
        self._errors: list[UpstreamError] = []
        self._faults: Counter[Target] = Counter()
        self._seconds_lost: defaultdict[Target, float] = defaultdict(float)
        self._unfit: GatewayError | None = None

    def next(self) -> Candidate:
        """The candidate to try now. Raises the error for the client when nothing is left."""
        if not self._left or len(self._errors) >= MAX_ATTEMPTS:
            raise self._final_error()
        # A target whose breaker is open is the last resort.
        candidate = next((one for one in self._left if self._breakers.admits(one.target)), self._left[0])
        self._left.remove(candidate)
        self._cooling.pop(candidate.name, None)
        return candidate

    def has_fallback(self, target: Target) -> bool:
        """Whether another target is left that is not known to be down."""
        return any(one.target is not target and not self._breakers.is_open(one.target) for one in self._left)

    def unfit(self, target: Target, error: GatewayError) -> None:
        """Pass over a target for which the request cannot be translated. Another may take it."""
        self._unfit = self._unfit or error
        self._breakers.release()
        self._cooling = {name: found for name, found in self._cooling.items() if found[0] is not target}
        self._drop(lambda other: other is target)

    def failed(self, candidate: Candidate, error: UpstreamError, seconds: float) -> None:
        """Take account of a failure that took so long to come. Raises if any other key would fail in the same way."""
        target = candidate.target
        if target.fallback and guesses.lacks_route(error):
            self._breakers.release()
            left = (candidate, *self._left)
            self._left = [key_pool.in_fallback_format(one) if one.target is target else one for one in left]
            return
        self._breakers.failed(target, error)
        if error.kind in ("bad_request", "stale_state"):
            raise for_client(self._last("overflow") or error, self._model)
        self._errors.append(error)
        if cooldown := key_pool.start_cooldown(candidate, error):
            self._cooling[candidate.name] = target, cooldown
            self._left = [c for c in self._left if c.key.id != candidate.key.id or not key_pool.applies_to(cooldown, c)]
        if error.kind == "overflow":
            self._drop(lambda other: other is target or not _may_hold_more(other, target))
        elif error.kind == "server" and error.outage == "host":
            self._drop(lambda other: other.upstream is target.upstream and urls.same_host(other.root, target.root))
        else:
            self._reorder(target, error, seconds)
        if isinstance(error, transport.StaleConnectionError) and not self._left:
            self._left.append(candidate)

    def _reorder(self, target: Target, error: UpstreamError, seconds: float) -> None:
        """Put a target's other keys behind the other targets, or give them up, once they are unlikely to do better."""
        if error.kind in ("server", "too_large", "declined"):
            self._faults[target] += 1
            self._seconds_lost[target] += seconds
        is_failing = self._faults[target] >= FAULTS_IN_TURN
        gives_way = error.kind in ("too_large", "declined") or isinstance(error, SilenceError)
        # A large pool must not use up the attempts that the other targets need.
        others = {other.target for other in self._left} - {target}
        spent = len(self._errors) >= max(MAX_ATTEMPTS - len(others), MAX_ATTEMPTS // 2)
        if is_failing and (self._seconds_lost[target] >= SECONDS_FOR_FAULTS or error.kind == "too_large"):
            self._drop(lambda other: other is target)
        elif is_failing or gives_way or spent:
            self._left.sort(key=lambda other: other.target is target)

    def _drop(self, is_hopeless: Callable[[Target], bool]) -> None:
        self._left = [candidate for candidate in self._left if not is_hopeless(candidate.target)]

    def _last(self, kind: str) -> UpstreamError | None:
        return next((error for error in reversed(self._errors) if error.kind == kind), None)

    def _final_error(self) -> GatewayError:
        if self._unfit and not self._errors and not self._cooling:
            return self._unfit
        # An overflow comes first, since the client can cure it by compacting.
        if error := self._last("overflow") or self._last("server"):
            return for_client(error, self._model)
        if waits := [one.until - time.time() for _, one in self._cooling.values() if one.reason == "rate_limit"]:
            return rate_limited(self._model, 1 if self._left else min(waits))
        if error := self._last("too_large"):
            return for_client(error, self._model)
        if self._errors and all(error.kind == "no_model" or error.status == 404 for error in self._errors):
            return for_client(self._errors[-1], self._model)
        return no_provider(self._model)


def _may_hold_more(other: Target, target: Target) -> bool:
    window, too_small = other.profile.context_window, target.profile.context_window
    return not window or not too_small or window > too_small
