"""Which candidate to try after a failure, and what to tell the client when none is left."""

import time
from collections import Counter

from gateway.protocol.errors import OVERFLOW, OVERLOADED, GatewayError, unavailable
from gateway.protocol.failures import UpstreamError
from gateway.routing import key_pool
from gateway.routing.key_pool import Candidate
from gateway.routing.targets import Target
from gateway.upstreams import transport

MAX_ATTEMPTS = 8
# An outage is seldom one key's, so a target soon goes behind the others. One that fails slowly is given up.
FAULTS_IN_TURN, MAX_SLOW_FAULTS = 2, 3
_CLIENTS_FAULT = ("bad_request", "stale_state", "overflow", "too_large")


class Failover:
    def __init__(self, candidates: list[Candidate], model: str) -> None:
        self._model = model
        self._rests = {candidate.name: (candidate.target, candidate.rest) for candidate in candidates if candidate.rest}
        self._left = [candidate for candidate in candidates if candidate.rest is None]
        # A rest of our own choosing is a guess, and trying such a key beats a certain refusal. An outage may well be
        # over, so those keys follow the ready ones. Of the rest, one is tried if no key at all is ready.
        guessed = [candidate for candidate in candidates if candidate.rest and not candidate.rest.firm]
        guessed.sort(key=lambda candidate: self._rests[candidate.name][1].until)
        outages = [candidate for candidate in guessed if self._rests[candidate.name][1].reason == "server"]
        self._left += outages or ([] if self._left else guessed[:1])
        self._errors: list[UpstreamError] = []
        self._faults: Counter[Target] = Counter()
        self._slow_faults: Counter[Target] = Counter()
        self._unfit: GatewayError | None = None

    def next(self) -> Candidate:
        """Raises the error for the client when nothing is left to try."""
        if not self._left or len(self._errors) >= MAX_ATTEMPTS:
            raise self._verdict()
        candidate = self._left.pop(0)
        self._rests.pop(candidate.name, None)
        return candidate

    def unfit(self, target: Target, error: GatewayError) -> None:
        """The request cannot be translated for this target. Another may take it."""
        self._unfit = self._unfit or error
        self._rests = {name: found for name, found in self._rests.items() if found[0] is not target}
        self._skip(target)

    def failed(self, candidate: Candidate, error: UpstreamError, seconds: float) -> None:
        """Raises if another key would fail in the same way."""
        if error.kind in _CLIENTS_FAULT:
            raise for_client(error, self._model)
        self._errors.append(error)
        if rest := key_pool.start_cooldown(candidate, error, seconds):
            self._rests[candidate.name] = candidate.target, rest
            self._left = [c for c in self._left if c.key.id != candidate.key.id or not key_pool.covers(rest, c)]
        target = candidate.target
        self._faults[target] += error.kind == "server"
        self._slow_faults[target] += error.kind == "server" and seconds >= key_pool.SLOW_SECONDS
        # A large pool must not use up the attempts that the other targets need.
        others = {other.target for other in self._left} - {target}
        spent = len(self._errors) >= max(MAX_ATTEMPTS - len(others), MAX_ATTEMPTS // 2)
        if self._slow_faults[target] >= MAX_SLOW_FAULTS:
            self._skip(target)
        elif spent or self._faults[target] >= FAULTS_IN_TURN:
            self._left.sort(key=lambda other: other.target is target)
        if isinstance(error, transport.StaleConnectionError) and not self._left:
            self._left.append(candidate)

    def _skip(self, target: Target) -> None:
        self._left = [candidate for candidate in self._left if candidate.target is not target]

    def _verdict(self) -> GatewayError:
        if self._unfit and not self._errors and not self._rests:
            return self._unfit
        if outages := [error for error in self._errors if error.kind == "server"]:
            return for_client(outages[-1], self._model)
        if waits := [rest.until - time.time() for _, rest in self._rests.values() if rest.reason == "rate_limit"]:
            return _rate_limited(self._model, 1 if self._left else min(waits))
        if self._errors and all(error.kind == "no_model" for error in self._errors):
            return for_client(self._errors[-1], self._model)
        return _no_key(self._model)


def clean(error: UpstreamError, target: Target) -> None:
    """Take secrets out of an error before it is stored or shown."""
    error.message = transport.redact(error.message, target.upstream)
    error.code = error.code and transport.redact(error.code, target.upstream)
    error.param = error.param and transport.redact(error.param, target.upstream)


def for_client(error: UpstreamError, model: str) -> GatewayError:
    """Trouble with the operator's key or balance is never passed on in the vendor's words."""
    match error.kind:
        case "bad_request" | "stale_state":
            return GatewayError(400, error.message, code=error.code, param=error.param)
        case "overflow":
            return GatewayError(400, error.message, code=OVERFLOW, param=error.param)
        case "too_large":
            return GatewayError(413, f"The request is too large for the provider of {model}.")
        case "rate_limit":
            return _rate_limited(model, error.retry_after or key_pool.RESTS["rate_limit"][0])
        case "no_model":
            message = f"The provider of {model} does not know it: {error.message}"
            return GatewayError(404, message, code="model_not_found", param="model")
        case "server":
            busy = error.status == 529 or "overloaded" in error.message.lower()
            message = f"The provider of {model} failed: {error.message}"
            return unavailable(message, code=OVERLOADED if busy else None, retry_after=error.retry_after)
    return _no_key(model)


def _rate_limited(model: str, wait: float) -> GatewayError:
    return GatewayError(429, f"The provider of {model} has reached its rate limit.", retry_after=wait)


def _no_key(model: str) -> GatewayError:
    return unavailable(f"No provider can serve {model} at the moment. The gateway's operator can see why.")
