"""Starting attempts, one after another, until one is not followed by a failure."""

import logging
import time
from functools import lru_cache, partial

from gateway.protocol import wire
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import CHAT
from gateway.relay import failover, memos
from gateway.relay.attempt import Attempt
from gateway.relay.bill import Bill, wanted_limit
from gateway.relay.client import Client
from gateway.relay.feed import Feed
from gateway.relay.orders import Order
from gateway.routing import describe, key_pool
from gateway.routing.key_pool import Candidate
from gateway.routing.targets import GUESSED, Target, Upstream
from gateway.upstreams import transport

# Models found to refuse `stream_options`. Each worker learns it for itself, at the cost of one refused call.
_refuses_usage: set[tuple[str, str, str]] = set()
log = logging.getLogger(__name__)


class Dialer:
    """Making one places the request's hold."""

    def __init__(self, order: Order, bill: Bill, client: Client) -> None:
        self._order, self._bill, self._client = order, bill, client
        self._memos = memos.Memos(bill.caller.user_id, order.request, client.session)
        self._route, targets, self._limit = bill.admit(order)
        has_choice = len(targets) > 1 or len(targets[0].upstream.keys) > 1
        resting = key_pool.rests(bill.caller.health_version)
        is_conversation = has_choice and order.kind == "chat"  # embeddings have no cache to stay with
        found = key_pool.candidates(targets, resting, self._memos.conversation if is_conversation else bill.id)
        self._usual = found[0]
        self._pinned = self._memos.pinned() if is_conversation else None
        found.sort(key=lambda candidate: candidate.name != self._pinned)
        self._failover = failover.Failover(found, order.request.model)
        self._forgetful: set[Target] = set()
        self._without_usage: set[Target] = set()
        self.lowered_limit: int | None = None

    def first(self) -> Attempt:
        while True:
            candidate = self._failover.next()
            try:
                return self._start(candidate)
            except GatewayError as error:
                self._failover.unfit(candidate.target, error)

    def after(self, failed: Attempt, error: UpstreamError) -> Attempt:
        """The next attempt. Raises the error for the client if there is none."""
        candidate, target = failed.candidate, failed.candidate.target
        self.record(failed, error)
        if error.kind == "stale_state" and target not in self._forgetful:
            self._forgetful.add(target)
            return self._start(candidate)
        if self._usage_was_refused(target, error):
            self._without_usage.add(target)
            return self._start(candidate)
        self._failover.failed(candidate, error, time.monotonic() - failed.began)
        return self.first()

    def record(self, attempt: Attempt, error: UpstreamError | None = None) -> None:
        """End an attempt, and add it to the request's log."""
        candidate, target = attempt.candidate, attempt.candidate.target
        noted = {
            "provider": target.upstream.name,
            "model": target.model,
            "format": target.format,
            "key": candidate.key.id,
            "ms": int((time.monotonic() - attempt.began) * 1000),
            "status": (error and error.status) or (200 if attempt.feed.accepted else None),
        }
        self._bill.attempts.append(noted)
        attempt.recorded = True
        if error:
            attempt.feed.close()
            failover.clean(error, target)
            noted |= {"kind": error.kind, "error": error.message[:300]}
        elif attempt.complete:
            key_pool.worked(candidate)
            if target in self._without_usage:
                _refuses_usage.add(_usage_key(target.upstream, target.model))

    def to_keep(self, attempt: Attempt) -> list[memos.Row]:
        rows = self._memos.to_keep(attempt.reader, attempt.relay)
        if self._order.kind == "chat" and (self._pinned or attempt.candidate is not self._usual):
            rows.append(self._memos.pin(attempt.candidate.name))
        return rows

    def _start(self, candidate: Candidate) -> Attempt:
        order, bill, target = self._order, self._bill, candidate.target
        if target.why["format"] == GUESSED:
            _warn_of_guess(target.upstream.name, target.model)
        lowered = self._limit if self._limit < wanted_limit(order, target) else None
        to = Destination(
            format=target.format,
            model=target.model,
            issuer=target.issuer,
            profile=target.profile,
            credit_limit=lowered,
            may_search=bill.may_search(target),
            always_search=self._route.web_search,
            ask_usage=self._asks_usage(target),
            drop_reasoning=target in self._forgetful,
        )
        prepared = order.prepare(to, self._memos.recall(target.format), bill.id)
        bill.target, bill.dropped, self.lowered_limit = target, prepared.dropped, lowered
        stream, forwarded = order.request.stream, self._client.headers if prepared.passthrough else None
        headers = transport.headers_for(target.upstream, candidate.key, target.format, forwarded)
        url = describe.url_of(target, stream=stream)
        feed = Feed(
            partial(transport.send, target.upstream, url, headers, wire.dumps(prepared.body)), self._client.wake
        )
        return Attempt(candidate, prepared, feed, stream=stream, relay=prepared.passthrough and not order.digests)

    def _asks_usage(self, target: Target) -> bool:
        if target.upstream.stream_usage != "auto":
            return target.upstream.stream_usage == "on"
        return target not in self._without_usage and _usage_key(target.upstream, target.model) not in _refuses_usage

    def _usage_was_refused(self, target: Target, error: UpstreamError) -> bool:
        if error.kind != "bad_request" or target.format != CHAT or target.upstream.stream_usage != "auto":
            return False
        named = any(word in f"{error.param} {error.message}" for word in ("stream_options", "include_usage"))
        return named and self._order.request.stream and self._asks_usage(target)


@lru_cache(maxsize=1024)
def _warn_of_guess(provider: str, model: str) -> None:
    log.warning("No rule names a format for %r at %r, so it is sent as %s. Set --format.", model, provider, CHAT)


def _usage_key(upstream: Upstream, model: str) -> tuple[str, str, str]:
    return upstream.issuer, upstream.base_url, model
