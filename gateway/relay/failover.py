"""Which candidate to try after a failure, and what to tell the client when none is left."""

import time
from collections import Counter

from gateway.protocol.errors import OVERFLOW, OVERLOADED, GatewayError, unavailable
from gateway.protocol.failures import UpstreamError
from gateway.relay import transport
from gateway.routing import pool
from gateway.routing.pool import Candidate
from gateway.routing.targets import Target

MAX_ATTEMPTS = 8
# An outage is seldom one key's, so a target soon gives way to the next. The last target gets more tries.
MAX_FAULTS, MAX_FAULTS_OF_LAST = 2, 4
_CLIENTS_FAULT = ("bad_request", "stale_state", "overflow", "too_large")


class Failover:
    def __init__(self, candidates: list[Candidate], model: str) -> None:
        self._model = model
        self._left = [candidate for candidate in candidates if candidate.rest is None]
        self._rests = [candidate.rest for candidate in candidates if candidate.rest]
        if not self._left:
            # A rest of our own choosing is a guess, and trying one such key beats a certain refusal.
            guessed = [(c.rest.until, i) for i, c in enumerate(candidates) if c.rest and not c.rest.firm]
            self._left = [candidates[min(guessed)[1]]] if guessed else []
            self._rests = [c.rest for c in candidates if c.rest and c not in self._left]
        self._errors: list[UpstreamError] = []
        self._faults: Counter[Target] = Counter()
        self._unfit: GatewayError | None = None

    def next(self) -> Candidate:
        """Raises the error for the client when nothing is left to try."""
        if not self._left or len(self._errors) >= MAX_ATTEMPTS:
            raise self._verdict()
        return self._left.pop(0)

    def unfit(self, target: Target, error: GatewayError) -> None:
        """The request cannot be translated for this target. Another may take it."""
        self._unfit = self._unfit or error
        self._skip(target)

    def failed(self, candidate: Candidate, error: UpstreamError) -> None:
        """Raises if another key would fail in the same way."""
        if error.kind in _CLIENTS_FAULT:
            raise for_client(error, self._model)
        self._errors.append(error)
        if rest := pool.set_aside(candidate, error):
            self._rests.append(rest)
        if error.kind in ("bad_key", "no_quota"):
            self._left = [other for other in self._left if other.key.id != candidate.key.id or error.status == 403]
        # A large pool must not use up the attempts that the other targets need.
        others = {other.target for other in self._left} - {candidate.target}
        self._faults[candidate.target] += error.kind == "server"
        spent = len(self._errors) >= max(MAX_ATTEMPTS - len(others), MAX_ATTEMPTS // 2)
        if self._faults[candidate.target] >= (MAX_FAULTS if others else MAX_FAULTS_OF_LAST) or (others and spent):
            self._skip(candidate.target)

    def _skip(self, target: Target) -> None:
        self._left = [candidate for candidate in self._left if candidate.target is not target]

    def _verdict(self) -> GatewayError:
        if self._unfit and not self._errors and not self._rests:
            return self._unfit
        if outages := [error for error in self._errors if error.kind == "server"]:
            return for_client(outages[-1], self._model)
        if waits := [rest.until - time.time() for rest in self._rests if rest.reason == "rate_limit"]:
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
            return _rate_limited(model, error.retry_after or pool.RESTS["rate_limit"][0])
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
