"""Upstream attempts, with failover."""

import logging
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from gateway.accounts.keys import Caller
from gateway.billing.holds import NoCreditError
from gateway.billing.pricing import prices
from gateway.endpoints.base import ProxyRequest
from gateway.protocol import hints
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.relay import affinity, attempts, failover, first_byte, upstream_errors
from gateway.relay.admission import Admission, may_run_other_models
from gateway.relay.attempts import Attempt
from gateway.relay.client import Client
from gateway.relay.credit import RequestCredit
from gateway.routing import key_pool
from gateway.routing.breakers import Breakers
from gateway.routing.key_pool import Candidate
from gateway.routing.table import Route
from gateway.routing.targets import Target
from gateway.store import local
from gateway.store.memos import Memo

log = logging.getLogger(__name__)
_MAX_WARNINGS = 1024
LONG_SILENCE = 5  # a client that leaves sooner says nothing about the target
_SAFE_CAP = 4096  # output tokens that nearly every model allows


@dataclass
class _Learned:
    """What one worker has found out about targets, each named by `_name`."""

    refuse_usage_option: set[tuple[str, str, str]] = field(default_factory=set)  # at the cost of one refused call
    warned_of_guess: set[tuple[str, str, str]] = field(default_factory=set)


class AttemptRunner:
    """Tries an admitted request's targets and keys in order, until one answers."""

    def __init__(
        self,
        request_id: str,
        caller: Caller,
        request: ProxyRequest,
        admission: Admission,
        credit: RequestCredit,
        client: Client,
    ) -> None:
        self._request_id, self._caller, self._request = request_id, caller, request
        self._admission, self._credit, self._client = admission, credit, client
        targets = admission.targets
        has_choice = len(targets) > 1 or len(targets[0].upstream.keys) > 1
        self._conversation = conversation = request.conversation(client.session) if has_choice else None
        cooldowns = key_pool.cooldowns(caller.health_version)
        found = key_pool.candidates(targets, cooldowns, conversation.name if conversation else request_id)
        self._usual = found[0]
        self._pinned = affinity.pinned(conversation) if conversation else None
        found.sort(key=lambda candidate: candidate.name != self._pinned)
        self._breakers = Breakers(caller.health_version, caller.user_id)
        self._failover = failover.Failover(found, request.model, self._breakers)
        self._learned = local.instance(_Learned)
        self._without_reasoning: set[Target] = set()
        self._without_usage: set[Target] = set()
        self._smaller_cap: set[Target] = set()

    def start_next(self) -> Attempt:
        """An attempt with the best candidate that is left. Raises the error for the client if there is none."""
        while True:
            if attempt := self._start(self._failover.next()):
                return attempt

    def retry(self, failed: Attempt, error: UpstreamError) -> Attempt:
        """The attempt that follows a failure: with the same key if a changed request may work, else with the next."""
        candidate, target = failed.candidate, failed.candidate.target
        remedies = (
            (self._without_reasoning, error.kind == "stale_state"),
            (self._without_usage, self._usage_option_was_refused(target, error)),
            (self._smaller_cap, self._cap_was_refused(failed, error)),
        )
        for applied_to, may_help in remedies:
            if may_help and target not in applied_to:
                applied_to.add(target)
                return self._start(candidate) or self.start_next()
        self._failover.failed(candidate, error, time.monotonic() - failed.began)
        return self.start_next()

    def answered(self, attempt: Attempt) -> None:
        """Note that a target has begun to answer, which closes its circuit breaker."""
        self._breakers.answered(attempt.candidate.target)

    def read_on(self, attempt: Attempt, seconds: float) -> None:
        """Go on with an attempt whose client has left, for at most so long, and learn from it how the target is."""
        target, waited = attempt.candidate.target, time.monotonic() - attempt.began
        gave_up = attempt.is_silent and not attempt.error and waited >= LONG_SILENCE
        if gave_up:
            self._breakers.failed(target, attempts.silence(int(waited)))
        self._breakers.release()
        attempt.expect_first_byte(first_byte.limit(self._request, target, has_fallback=False))
        attempt.wait(self._client.wake, seconds)
        if attempt.reader.has_content:
            self.answered(attempt)
        elif attempt.error and not gave_up:
            upstream_errors.redact(attempt.error, target.upstream)
            self._breakers.failed(target, attempt.error)

    def succeeded(self, attempt: Attempt) -> None:
        self.answered(attempt)
        key_pool.worked(attempt.candidate)
        if attempt.candidate.target in self._without_usage:
            self._learned.refuse_usage_option.add(_name(attempt.candidate.target))

    def memos(self, attempt: Attempt) -> list[Memo]:
        """What the conversation's next turn needs from this attempt."""
        kept = attempt.reader.memos()
        if self._conversation and (self._pinned or attempt.candidate is not self._usual):
            kept.append(affinity.pin(self._conversation, attempt.candidate))
        return kept

    def _start(self, candidate: Candidate) -> Attempt | None:
        """None if the credit does not cover the target, or the request cannot be put to it. Another may do."""
        target, client = candidate.target, self._client
        if target.format_is_guess:
            self._warn_of_guess(target)
        to = self._destination(target)
        try:
            limit = self._credit.cover(target, to)
        except NoCreditError as error:
            self._failover.unfit(target, error)
            return None
        if limit is not None:
            to = replace(to, credit_limit=min(limit, _SAFE_CAP) if target in self._smaller_cap else limit)
        try:
            attempt = attempts.start(
                self._request, candidate, to, self._request_id, client.headers, client.wake, client.capture
            )
        except GatewayError as error:
            self._failover.unfit(target, error)
            return None
        attempt.expect_first_byte(first_byte.limit(self._request, target, self._failover.has_fallback(target)))
        return attempt

    def _destination(self, target: Target) -> Destination:
        to = destination(self._caller, self._admission.route, target)
        return replace(to, ask_usage=self._asks_usage(target), drop_reasoning=target in self._without_reasoning)

    def _cap_was_refused(self, failed: Attempt, error: UpstreamError) -> bool:
        """Whether a cap that we chose, for a model whose own limit is not known, may be more than the model takes."""
        is_our_guess = self._request.output_limit(failed.candidate.target) is None
        about_tokens = error.kind in ("bad_request", "overflow") and "token" in f"{error.param} {error.message}".lower()
        return is_our_guess and about_tokens and (failed.lowered_limit or 0) > _SAFE_CAP

    def _asks_usage(self, target: Target) -> bool:
        if target.upstream.stream_usage != "auto":
            return target.upstream.stream_usage == "on"
        return target not in self._without_usage and _name(target) not in self._learned.refuse_usage_option

    def _usage_option_was_refused(self, target: Target, error: UpstreamError) -> bool:
        if error.kind != "bad_request" or target.upstream.stream_usage != "auto":
            return False
        named = any(word in f"{error.param} {error.message}" for word in hints.BY_NAME[hints.USAGE_OPTION].words)
        return named and self._request.stream and self._asks_usage(target)

    def _warn_of_guess(self, target: Target) -> None:
        warned = self._learned.warned_of_guess
        if _name(target) not in warned and len(warned) < _MAX_WARNINGS:
            warned.add(_name(target))
            message = "No rule names a format for %r at %r, so it is sent as %s. Set --format."
            log.warning(message, target.model, target.upstream.name, target.format)


def destination(caller: Caller, route: Route, target: Target) -> Destination:
    """A target as translation sees it on this caller's first attempt."""
    priced = None if caller.unlimited else prices.priced_units(target.prices or prices.FREE)
    return Destination(
        format=target.format,
        model=target.model,
        issuer=target.issuer,
        profile=target.profile,
        may_search=priced is None or "search" in priced,
        always_search=route.web_search,
        ask_usage=target.upstream.stream_usage != "off",
        priced=priced,
        prices=prices.by_unit(target.prices) if target.prices and target.kind != "chat" else {},
        other_models=may_run_other_models(caller),
    )


def _name(target: Target) -> tuple[str, str, str]:
    """A target's name, which outlasts a rebuilding of the routing table."""
    return target.upstream.issuer, target.upstream.base_url, target.model
