"""Which candidate to try after a failure, and what to tell the client when none is left."""

import time
from collections import Counter

from gateway.base.messages import Message
from gateway.protocol.errors import OVERFLOW, OVERLOADED, GatewayError, unavailable
from gateway.protocol.failures import UpstreamError
from gateway.routing import key_pool
from gateway.routing.key_pool import Candidate
from gateway.routing.targets import Target, Upstream
from gateway.upstreams import transport

MAX_ATTEMPTS = 8
# An outage is seldom one key's, so a target soon goes behind the others. One that fails slowly is given up.
FAULTS_IN_TURN, MAX_SLOW_FAULTS = 2, 3
_CLIENTS_FAULT = ("bad_request", "stale_state", "overflow", "too_large")


class Failover:
    """The candidates that one request has left, in the order in which to try them."""

    def __init__(self, candidates: list[Candidate], model: str) -> None:
        self._model = model
        self._cooling = {one.name: (one.target, one.cooldown) for one in candidates if one.cooldown}
        self._left = [one for one in candidates if one.cooldown is None]
        # A cooldown of our own choosing is a guess, and trying such a key beats a certain refusal. An outage may well
        # be over, so those keys follow the ready ones. Of the others, one is tried if no key at all is ready.
        guessed = [one for one in candidates if one.cooldown and not one.cooldown.from_retry_after]
        guessed.sort(key=lambda one: self._cooling[one.name][1].until)
        outages = [one for one in guessed if self._cooling[one.name][1].reason == "server"]
        self._left += outages or ([] if self._left else guessed[:1])
        self._errors: list[UpstreamError] = []
        self._faults: Counter[Target] = Counter()
        self._slow_faults: Counter[Target] = Counter()
        self._unfit: GatewayError | None = None

    def next(self) -> Candidate:
        """The candidate to try now. Raises the error for the client when nothing is left."""
        if not self._left or len(self._errors) >= MAX_ATTEMPTS:
            raise self._final_error()
        candidate = self._left.pop(0)
        self._cooling.pop(candidate.name, None)
        return candidate

    def unfit(self, target: Target, error: GatewayError) -> None:
        """Pass over a target for which the request cannot be translated. Another may take it."""
        self._unfit = self._unfit or error
        self._cooling = {name: found for name, found in self._cooling.items() if found[0] is not target}
        self._skip(target)

    def failed(self, candidate: Candidate, error: UpstreamError, seconds: float) -> None:
        """Take account of a failure that took so long to come. Raises if any other key would fail in the same way."""
        if error.kind in _CLIENTS_FAULT:
            raise for_client(error, self._model)
        self._errors.append(error)
        if cooldown := key_pool.start_cooldown(candidate, error, seconds):
            self._cooling[candidate.name] = candidate.target, cooldown
            self._left = [c for c in self._left if c.key.id != candidate.key.id or not key_pool.applies_to(cooldown, c)]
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

    def _final_error(self) -> GatewayError:
        if self._unfit and not self._errors and not self._cooling:
            return self._unfit
        if outages := [error for error in self._errors if error.kind == "server"]:
            return for_client(outages[-1], self._model)
        if waits := [one.until - time.time() for _, one in self._cooling.values() if one.reason == "rate_limit"]:
            return _rate_limited(self._model, 1 if self._left else min(waits))
        if self._errors and all(error.kind == "no_model" for error in self._errors):
            return for_client(self._errors[-1], self._model)
        return _no_key(self._model)


def redact(error: UpstreamError, upstream: Upstream) -> None:
    """Take a provider's secrets out of its error, before that is stored or shown."""
    secrets = [key.secret for key in upstream.keys]
    error.message = transport.redact(error.message, upstream, secrets)
    error.code = error.code and transport.redact(error.code, upstream, secrets)
    error.param = error.param and transport.redact(error.param, upstream, secrets)


def for_client(error: UpstreamError, model: str) -> GatewayError:
    """What the client is told of an upstream's error. Trouble with the operator's key or balance is never quoted."""
    match error.kind:
        case "bad_request" | "stale_state":
            return GatewayError(400, error.message, code=error.code, param=error.param)
        case "overflow":
            return GatewayError(400, error.message, code=OVERFLOW, param=error.param)
        case "too_large":
            text = Message("The request is too large for the provider of {model}.", code="too_large", model=model)
            return GatewayError(413, text)
        case "rate_limit":
            return _rate_limited(model, error.retry_after or key_pool.COOLDOWNS["rate_limit"][0])
        case "no_model":
            text = Message(
                "The provider of {model} does not know it: {why}",
                code="unknown_upstream",
                model=model,
                why=error.message,
            )
            return GatewayError(404, text, code="model_not_found", param="model")
        case "server":
            busy = error.status == 529 or "overloaded" in error.message.lower()
            text = Message(
                "The provider of {model} failed: {why}", code="provider_failed", model=model, why=error.message
            )
            return unavailable(text, code=OVERLOADED if busy else None, retry_after=error.retry_after)
    return _no_key(model)


def _rate_limited(model: str, wait: float) -> GatewayError:
    text = Message("The provider of {model} has reached its rate limit.", code="provider_rate_limited", model=model)
    return GatewayError(429, text, retry_after=wait)


def _no_key(model: str) -> GatewayError:
    return unavailable(
        Message(
            "No provider can serve {model} at the moment. The gateway's operator can see why.",
            code="no_key",
            model=model,
        )
    )
