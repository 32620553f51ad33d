"""Upstream attempts, with failover."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from gateway.accounts.keys import Caller
from gateway.billing.holds import NoCreditError
from gateway.billing.pricing import prices
from gateway.endpoints.base import ProxyRequest
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.relay import affinity, attempts, failover, first_byte, upstream_errors
from gateway.relay.admission import Admission, may_run_other_models
from gateway.relay.attempts import Attempt
from gateway.relay.client import Client
from gateway.relay.credit import RequestCredit
from gateway.relay.remedies import SAFE_CAP, Remedies
from gateway.routing import key_pool, refused_hints
from gateway.routing.breakers import Breakers
from gateway.routing.key_pool import Candidate
from gateway.routing.table import Route
from gateway.routing.targets import Target
from gateway.store import local
from gateway.store.memos import Memo
from gateway.upstreams.adapter import GENERATE

log = logging.getLogger(__name__)
_MAX_WARNINGS = 1024
LONG_SILENCE = 5  # a client that leaves sooner says nothing about the target


@dataclass
class _Learned:
    """What one worker has found out about targets, each named by `_name`."""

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
        self._remedies: defaultdict[Target, Remedies] = defaultdict(Remedies)

    def start_next(self) -> Attempt:
        """An attempt with the best candidate that is left. Raises the error for the client if there is none."""
        while True:
            if attempt := self._start(self._failover.next()):
                return attempt

    def retry(self, failed: Attempt, error: UpstreamError) -> Attempt:
        """The attempt that follows a failure: with the same key if a changed request may work, else with the next."""
        candidate, target = failed.candidate, failed.candidate.target
        if self._remedies[target].add(failed, error, limit_is_known=self._request.output_limit(target) is not None):
            return self._start(candidate) or self.start_next()
        self._failover.failed(candidate, error, time.monotonic() - failed.began)
        return self.start_next()

    def answered(self, attempt: Attempt) -> None:
        """Note that a target has begun to answer, which closes its circuit breaker and proves the remedies."""
        target = attempt.candidate.target
        self._breakers.answered(target)
        # A chat model's other routes may refuse what its chats take.
        if (lasting := self._remedies[target].lasting) and (attempt.operation == GENERATE or target.kind != "chat"):
            refused_hints.remember(target, lasting, self._request_id)
            lasting.clear()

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

    def memos(self, attempt: Attempt) -> list[Memo]:
        """What the conversation's next turn needs from this attempt."""
        kept = attempt.reader.memos()
        if self._conversation and (self._pinned or attempt.candidate is not self._usual):
            kept.append(affinity.pin(self._conversation, attempt.candidate))
        return kept

    def _start(self, candidate: Candidate) -> Attempt | None:
        """None if the credit does not cover the target, or the request cannot be put to it. Another may do."""
        target, client = candidate.target, self._client
        if target.format_is_default:
            self._warn_of_guess(target)
        to = self._destination(target)
        try:
            limit = self._credit.cover(target, to)
        except NoCreditError as error:
            self._failover.unfit(target, error)
            return None
        if limit is not None:
            to = replace(to, credit_limit=min(limit, SAFE_CAP) if self._remedies[target].smaller_cap else limit)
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
        to, remedies = destination(self._caller, self._admission.route, target), self._remedies[target]
        refused = to.refused_hints | remedies.without_hints
        return replace(to, drop_reasoning=remedies.without_reasoning, refused_hints=refused)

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
        refused_hints=target.refused_hints,
        may_search=priced is None or "search" in priced,
        always_search=route.web_search,
        ask_usage=target.upstream.stream_usage != "off",
        priced=priced,
        prices=prices.by_unit(target.prices) if target.prices else {},
        other_models=may_run_other_models(caller),
    )


def _name(target: Target) -> tuple[str, str, str]:
    """A target's name, which outlasts a rebuilding of the routing table."""
    return target.upstream.issuer, target.upstream.base_url, target.model
