"""One request from its hold to its settlement, as a generator of the reply's bytes.

Until the first bytes are yielded, a failure is raised as a GatewayError and gets a real status. Failover goes on
until the first content. However the generator ends, the request is settled once, and a reply that looks whole to
the client was settled before its last frame.
"""

import errno
import logging
import time
from collections.abc import Generator, Iterator
from functools import partial

from gateway import store
from gateway.billing.ledger import Charge
from gateway.protocol import events, usage, wire
from gateway.protocol.errors import GatewayError, unavailable
from gateway.protocol.types import Finish, Reply, Usage
from gateway.protocol.usage import Reported
from gateway.relay import failover, memos
from gateway.relay.attempt import MALFORMED, Attempt
from gateway.relay.bill import Bill
from gateway.relay.client import Client
from gateway.relay.dialing import Dialer
from gateway.relay.orders import Order
from gateway.routing import key_pool

MAX_SECONDS = 4 * 3600  # a client's departure does not always cross a tunnel
LEAVING_SECONDS = 2
SETTLING_SECONDS = 30
DATABASE_UNAVAILABLE = "The gateway's database is busy or failing. Try again shortly."
_LEFT = 499

log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, order: Order, bill: Bill, client: Client) -> None:
        self._order, self._bill, self._client = order, bill, client
        self._stream = order.request.stream
        self._writer = order.writer(
            Reply(bill.id.removeprefix("req_"), int(bill.created_at), order.request, order.as_array)
        )
        self._dialer: Dialer | None = None
        self._attempt: Attempt | None = None
        self._ping_seconds = store.settings().ping_seconds
        self._next_ping = time.monotonic() + (self._ping_seconds if self._stream else store.settings().status_seconds)
        self._give_up_at = time.monotonic() + MAX_SECONDS
        self._began = False  # the status and headers have gone
        self._owed = False  # the client has had content, or the upstream's work is otherwise to be paid for
        self.is_one_piece = False  # the first bytes are the whole reply

    @property
    def media_type(self) -> str:
        return self._writer.media_type if self._stream else "application/json"

    @property
    def lowered_limit(self) -> int | None:
        return self._dialer.lowered_limit if self._dialer else None

    def frames(self) -> Generator[bytes, None, None]:
        try:
            self._client.watch()
            yield from self._serve()
        except GatewayError as error:
            yield from self._fail(error)
        except store.DB_ERRORS as trouble:
            log.warning("Request %s met database trouble: %r", self._bill.id, trouble)
            yield from self._fail(unavailable(DATABASE_UNAVAILABLE, retry_after=2))
        except Exception:
            log.exception("Request %s failed.", self._bill.id)
            yield from self._fail(GatewayError(500, f"The gateway failed. Its log has more on {self._bill.id}."))
        finally:
            self._client.close()
            if not self._bill.settled:
                self._settle_departure()

    def _serve(self) -> Iterator[bytes]:
        dialer = self._dialer = Dialer(self._order, self._bill, self._client)
        attempt = self._attempt = dialer.first()
        live = self._stream and not self._order.digests
        wake = self._client.wake
        while not attempt.complete:
            wake.wait(max(min(self._next_ping, attempt.deadline) - time.monotonic(), 0))
            wake.clear()
            attempt.advance()
            if self._client.gone:
                raise GatewayError(_LEFT, "The client left.")
            now = time.monotonic()
            if attempt.has_content and self._bill.first_token_ms is None:
                self._bill.first_token_ms = self._bill.elapsed_ms()
            committed = live and attempt.has_content
            if committed and (data := self._render(attempt)):
                self._began = self._owed = True
                self._next_ping = now + self._ping_seconds
                yield data
            if error := attempt.error:
                if committed:
                    dialer.record(attempt, error)
                    key_pool.start_cooldown(attempt.candidate, error)
                    raise failover.for_client(error, self._bill.model)
                self._attempt = self._bill.first_token_ms = None
                attempt = self._attempt = dialer.after(attempt, error)
            elif now > self._give_up_at:
                raise unavailable(f"The reply took more than {MAX_SECONDS // 3600} hours.")
            if now >= self._next_ping and not attempt.complete:
                yield self._ping()
        yield from self._finish(dialer, attempt)

    def _render(self, attempt: Attempt) -> bytes:
        """What the attempt has read since the last time, as frames of the client's stream."""
        new, payloads, attempt.events, attempt.payloads = attempt.events, attempt.payloads, [], []
        try:
            return b"".join(map(self._writer.pass_event, payloads) if attempt.relay else map(self._writer.write, new))
        except MALFORMED:
            attempt.error, attempt.complete = attempt.malformed(), False
            return b""

    def _ping(self) -> bytes:
        self._began, self._next_ping = True, time.monotonic() + self._ping_seconds
        return self._writer.ping() if self._stream else b" "

    def _finish(self, dialer: Dialer, attempt: Attempt) -> Iterator[bytes]:
        dialer.record(attempt)
        self._owed |= self._order.digests
        shown, charge = self._count(attempt)
        last = self._last_frames(attempt, Finish(attempt.reader.stop or "stop", shown, attempt.reader.detail))
        remember = partial(memos.save, dialer.to_keep(attempt))
        deadline = time.monotonic() + SETTLING_SECONDS
        while not self._bill.settle("ok", None, charge, remember, must_be_now=True):
            if time.monotonic() > deadline:
                raise unavailable(DATABASE_UNAVAILABLE, retry_after=2)
            time.sleep(0.2)
            if time.monotonic() >= self._next_ping:
                # The writer already counts the last frames as sent, so only blank lines can go before them.
                self._began, self._next_ping = True, time.monotonic() + self._ping_seconds
                yield b"\n\n"
        attempt.feed.release()
        self._client.close()
        self.is_one_piece = not self._began and not self._stream
        yield last

    def _last_frames(self, attempt: Attempt, finish: Finish) -> bytes:
        try:
            if self._stream:
                rest = self._render(attempt)
                if attempt.complete:
                    return rest + self._writer.finish(finish)
            elif attempt.relay:
                return wire.dumps(self._writer.pass_whole(attempt.payloads[0], finish))
            else:
                return wire.dumps(self._writer.whole(*events.fold(attempt.events), finish))
        except MALFORMED:
            pass
        raise failover.for_client(attempt.malformed(), self._bill.model)

    def _fail(self, error: GatewayError) -> Iterator[bytes]:
        if error.status == _LEFT:
            self._settle_departure()
        elif not self._bill.settled:
            self._settle_unfinished("failed" if self._bill.target else "refused", error)
        if not self._began and not (self._stream and self._writer.streams_error(error)):
            raise error
        if self._stream and error.status != _LEFT:
            yield self._writer.fail(error)
            if not self._writer.aborts_on_error:
                return
        # The server answers this by closing the connection in mid-body, which no client takes for success.
        raise ConnectionResetError(errno.ECONNRESET, "the reply failed")

    def _settle_departure(self) -> None:
        """The vendor charges for a request that it has accepted, whoever is there to read the answer."""
        if attempt := self._attempt:
            deadline = time.monotonic() + LEAVING_SECONDS
            while attempt.reader.stop and not (attempt.complete or attempt.error) and time.monotonic() < deadline:
                self._client.wake.wait(max(deadline - time.monotonic(), 0))
                self._client.wake.clear()
                attempt.advance()
            self._owed |= attempt.feed.accepted and attempt.error is None
        self._settle_unfinished("cancelled", GatewayError(_LEFT, "The client left before the reply ended."))

    def _settle_unfinished(self, outcome: str, error: GatewayError) -> None:
        charge = remember = None
        if self._attempt and self._dialer:
            self._attempt.feed.close()
            if not self._attempt.recorded:
                self._dialer.record(self._attempt, self._attempt.error)
            if self._owed:
                charge = self._count(self._attempt)[1]
                remember = partial(memos.save, self._dialer.to_keep(self._attempt))
        self._bill.settle(outcome, error, charge, remember)

    def _count(self, attempt: Attempt) -> tuple[Usage, Charge]:
        """The usage to show, and what to charge."""
        reader = attempt.reader
        try:
            reported = reader.reported()
        except MALFORMED:
            reported = Reported()
        final = reader.stop is not None
        shown, estimated = usage.settle_counts(reported, self._order.estimate, reader.blocks.so_far(), final)
        charged = usage.add(shown, reported.unlisted) if reported.unlisted else shown
        return shown, self._bill.charge(charged, estimated, reported.tier)
