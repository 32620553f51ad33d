"""One request from its admission to its settlement, as a generator of the reply's bytes.

Until the first bytes are yielded, a failure is raised as a GatewayError and gets a real status. Failover goes on
until the first content. However the generator ends, the request is settled once, and a reply that looks whole to
the client was settled before its last frame.
"""

import errno
import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress

from gateway import store
from gateway.base.messages import Message
from gateway.billing.ledger import Charge
from gateway.endpoints.base import MALFORMED, Measured, ProxyRequest
from gateway.protocol.errors import GatewayError, UnpricedError, unavailable
from gateway.relay import admission, metering, settlement, unpriced, upstream_errors
from gateway.relay.attempt_runner import AttemptRunner
from gateway.relay.attempts import Attempt
from gateway.relay.client import Client
from gateway.relay.credit import ClientLeftError, RequestCredit
from gateway.relay.request_record import RequestRecord
from gateway.routing import key_pool
from gateway.store import memos
from gateway.usage import request_log

MAX_SECONDS = 4 * 3600  # a client's departure does not always cross a tunnel
LEAVING_SECONDS = 5  # how long to read on for the usage of a stream whose client has left
SETTLING_SECONDS = 30
DATABASE_UNAVAILABLE = Message("The gateway's database is busy or failing. Try again shortly.", code="database_busy")
_CLIENT_LEFT = Message("The client left before the reply ended.", code="client_left")
_TOO_LONG = Message("The reply took more than {hours} hours.", code="reply_too_long", hours=MAX_SECONDS // 3600)
_LEFT = 499  # nginx's status for a client that left

log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, request: ProxyRequest, record: RequestRecord, client: Client) -> None:
        self._request, self._record, self._client = request, record, client
        record.model, record.stream = request.model, request.stream
        self._writer = request.writer(record.id, int(record.created_at))
        self._runner: AttemptRunner | None = None
        self._attempt: Attempt | None = None  # the one that is under way or has answered
        self._is_logged = False  # that attempt is in the record
        settings = store.settings()
        self._ping_seconds = settings.ping_seconds
        self._next_ping = time.monotonic() + (settings.ping_seconds if request.stream else settings.status_seconds)
        self._give_up_at = time.monotonic() + MAX_SECONDS
        self._began = False  # the status and headers have gone
        self._owed = False  # the client has had content, or the upstream's work is otherwise to be paid for
        self._undeliverable = False  # the upstream's answer is whole, but the client cannot be given it
        self._settled = False
        self.is_one_piece = False  # the first bytes are the whole reply

    @property
    def media_type(self) -> str:
        return self._writer.media_type

    def frames(self) -> Generator[bytes, None, None]:
        request_id = self._record.id
        try:
            self._client.watch()
            yield from self._serve()
        except ClientLeftError:
            self._settle_departure()
            yield from self._fail(GatewayError(_LEFT, _CLIENT_LEFT))
        except GatewayError as error:
            yield from self._fail(error)
        except store.DB_ERRORS as error:
            log.warning("Request %s met a database error: %r", request_id, error)
            yield from self._fail(unavailable(DATABASE_UNAVAILABLE, retry_after=2))
        except Exception:
            log.exception("Request %s failed.", request_id)
            failed = Message("The gateway failed. Its log has more on {id}.", code="request_crashed", id=request_id)
            yield from self._fail(GatewayError(500, failed))
        finally:
            self._client.close()
            if not self._settled:
                self._settle_departure()

    def _serve(self) -> Iterator[bytes]:
        request, record, wake = self._request, self._record, self._client.wake
        record.caller, record.route = admission.find_route(record.caller, request)
        admitted = admission.admit(record.caller, request, record.route)
        if preparation := request.preparation(admitted.targets[0]):
            yield from self._prepare(preparation)
        credit = RequestCredit(record.id, record.caller, request, record.route.name, record.created_at, self._client)
        runner = self._runner = AttemptRunner(record.id, record.caller, request, admitted, credit, self._client)
        attempt = self._begin_attempt(runner.start_next())
        live = request.stream and not request.buffer_reply
        while not attempt.complete:
            wake.wait(max(min(self._next_ping, attempt.deadline) - time.monotonic(), 0))
            wake.clear()
            attempt.advance()
            if self._client.gone:
                raise ClientLeftError
            now, has_content = time.monotonic(), attempt.reader.has_content
            if has_content and record.first_token_ms is None:
                record.first_token_ms = record.elapsed_ms()
                if not attempt.error:
                    runner.answered(attempt)
            committed = live and has_content
            if committed and (data := self._write(attempt)):
                if not self._owed:
                    self._client.release_body()
                self._began = self._owed = True
                self._next_ping = now + self._ping_seconds
                yield data
            if error := attempt.error:
                self._log_attempt(attempt)
                if committed:
                    key_pool.start_cooldown(attempt.candidate, error)
                    raise upstream_errors.for_client(error, request.model)
                self._attempt = record.first_token_ms = None
                attempt = self._begin_attempt(runner.retry(attempt, error))
            elif now > self._give_up_at:
                raise unavailable(_TOO_LONG)
            if now >= self._next_ping and not attempt.complete:
                yield from self._ping(self._writer.ping())
        self._log_attempt(attempt)
        runner.succeeded(attempt)
        yield from self._finish(attempt)

    def _prepare(self, preparation: ProxyRequest) -> Iterator[bytes]:
        """Run an earlier call as an exchange of its own. The client sees nothing of it but this one's pings."""
        record = RequestRecord(request_log.new_id(), self._record.caller, self._record.client_format)
        record.origin = self._record.origin
        frames = Exchange(preparation, record, self._client.again()).frames()
        with closing(frames), suppress(GatewayError, ConnectionResetError):
            for _ in filter(None, frames):
                yield from self._ping(self._writer.ping())
        self._record.preparation_cost = record.cost
        if self._client.gone:
            raise ClientLeftError

    def _begin_attempt(self, attempt: Attempt) -> Attempt:
        self._attempt, self._is_logged = attempt, False
        self._record.attempt_started(attempt)
        return attempt

    def _log_attempt(self, attempt: Attempt) -> None:
        if attempt.error:
            attempt.stream.close()
            upstream_errors.redact(attempt.error, attempt.candidate.target.upstream)
        self._record.attempt_ended(attempt)
        self._is_logged = True

    def _write(self, attempt: Attempt) -> bytes:
        """What the attempt has read since the last time, as frames of the client's stream."""
        try:
            return self._writer.write(attempt.reader)
        except MALFORMED:
            attempt.error, attempt.complete = attempt.malformed(), False
            return b""

    def _ping(self, data: bytes) -> Iterator[bytes]:
        self._next_ping = time.monotonic() + self._ping_seconds
        if data:
            self._began = True
            yield data

    def _finish(self, attempt: Attempt) -> Iterator[bytes]:
        self._owed |= self._request.buffer_reply
        measured = attempt.compute(attempt.reader.measure)
        try:
            last = attempt.compute(self._writer.finish, attempt.reader, measured.shown)
            writes = self._request.to_save(measured)
        except GatewayError:
            self._undeliverable = True
            raise
        except MALFORMED:
            raise upstream_errors.for_client(attempt.malformed(), self._request.model) from None
        charge, save = self._charge(attempt, measured, writes)
        deadline = time.monotonic() + SETTLING_SECONDS
        while not settlement.try_now(self._record.entry("ok"), charge, save):
            if time.monotonic() > deadline:
                raise unavailable(DATABASE_UNAVAILABLE, retry_after=2)
            time.sleep(0.2)
            if time.monotonic() >= self._next_ping:
                # The writer already counts the last frames as sent, so only padding can go before them.
                yield from self._ping(self._writer.padding)
        self._note_settled(charge)
        attempt.stream.release()
        self._client.close()
        self.is_one_piece = not self._began and not self._request.stream
        yield last

    def _fail(self, error: GatewayError) -> Iterator[bytes]:
        if isinstance(error, UnpricedError):
            self._record.unpriced = error.units
        if not self._settled:
            self._settle_unfinished("failed" if self._record.target else "refused", error)
        if not self._began and not self._writer.streams_error(error):
            raise error
        if error.status != _LEFT and (last := self._writer.fail(error)):
            yield last
            if not self._writer.aborts_on_error:
                return
        # The server answers this by closing the connection in mid-body, which no client takes for success.
        raise ConnectionResetError(errno.ECONNRESET, "the reply failed")

    def _settle_departure(self) -> None:
        """Settle a request whose client left. The vendor charges for what it has accepted, read or not."""
        if self._runner and (attempt := self._attempt):
            # An unstreamed call cannot be cancelled in any way that the vendor would notice, so it runs to its end.
            seconds = LEAVING_SECONDS if self._request.stream else self._give_up_at - time.monotonic()
            self._runner.read_on(attempt, seconds)
            if not attempt.reader.can_estimate():
                attempt.wait(self._client.wake, self._give_up_at - time.monotonic())
            self._owed |= attempt.stream.accepted and attempt.error is None
        self._settle_unfinished("cancelled", GatewayError(_LEFT, _CLIENT_LEFT))

    def _settle_unfinished(self, outcome: str, error: GatewayError) -> None:
        charge = save_memos = None
        if attempt := self._attempt:
            attempt.stream.close()
            if not self._is_logged:
                self._log_attempt(attempt)
            if self._owed:
                charge, save_memos = self._charge(attempt, attempt.compute(attempt.reader.measure))
            elif self._undeliverable:
                charge = metering.waived(self._charge(attempt, attempt.compute(attempt.reader.measure))[0])
        settlement.now_or_later(self._record.entry(outcome, error), charge, save_memos)
        self._note_settled(charge)

    def _note_settled(self, charge: Charge | None) -> None:
        self._settled, record = True, self._record
        record.cost = charge.cost + (record.preparation_cost or 0) if charge else record.preparation_cost
        if record.unpriced and record.route:
            unpriced.report(record.route, record.target or record.route.targets[0], record.unpriced_units())

    def _charge(
        self, attempt: Attempt, measured: Measured, writes: Sequence[Callable[[], None]] = ()
    ) -> tuple[Charge, Callable[[], None]]:
        """The charge for an attempt, and the write that goes with it."""
        record = self._record
        assert record.route and self._runner
        target = attempt.candidate.target
        charge = metering.charge(record.caller, self._request, record.route.name, target, measured, record.created_at)
        kept = self._runner.memos(attempt)

        def save() -> None:
            memos.save(kept)
            for write in writes:
                write()

        return charge, save
