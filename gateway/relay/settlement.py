"""Ending a request in the database: one transaction releases its hold, posts its charge and logs it."""

import logging
from collections.abc import Callable

from gateway import store
from gateway.base.messages import Message, to_stored
from gateway.billing import holds, ledger
from gateway.billing.ledger import Charge
from gateway.protocol import wire
from gateway.protocol.types import Usage
from gateway.relay import refusals
from gateway.store import local
from gateway.usage import monitoring, request_log
from gateway.usage.request_log import Entry

Write = Callable[[], object]  # more work for a settlement's transaction
_WORKER_STOPPED = Message("The worker stopped before the request ended.", code="worker_stopped")

log = logging.getLogger(__name__)


class _Backlog(dict[str, Write]):
    """This worker's settlements that the database has not taken yet, by request id."""


def try_now(entry: Entry, charge: Charge | None, also: Write | None = None) -> bool:
    """Settle a request and count it in the metrics. False if the database refuses."""
    try:
        settle(entry, charge, also)
    except store.DB_ERRORS as error:
        log.warning("Request %s is not settled yet: %r", entry.id, error)
        return False
    monitoring.request_ended(entry, charge)
    return True


def now_or_later(entry: Entry, charge: Charge | None = None, also: Write | None = None) -> None:
    """As `try_now`, but what the database refuses is tried again until it is taken."""
    if entry.outcome == "refused" and not holds.is_open(entry.id) and refusals.count_if_flood(entry):
        return
    if not try_now(entry, charge, also):
        settle_later(entry, charge, also)
        monitoring.request_ended(entry, charge)


def settle(entry: Entry, charge: Charge | None, also: Write | None = None) -> None:
    """The transaction itself. Running it again changes nothing."""

    def job() -> None:
        paid_by = holds.release(entry.id)
        was_held = paid_by is not None
        if not was_held and not store.rows("SELECT 1 FROM users WHERE id = ?", (entry.user_id,)):
            return  # removed meanwhile, which an account with no hold and no entry can be
        posted = charge and ledger.post_charge(entry.user_id, entry.id, charge, entry.created_at, paid_by)
        if charge and not posted:
            return
        # With the hold gone, the lease ran out and was logged as lost. A charge corrects that.
        request_log.record(entry, posted, replace=bool(charge) and not was_held)
        if was_held or charge:
            holds.correct_rates(entry.id, charge.usage if charge else Usage())
        if also:
            also()

    store.write(job, durable=charge is not None, alone=holds.is_alone(entry.id))
    holds.stop_renewing(entry.id)


def settle_later(entry: Entry, charge: Charge | None, also: Write | None = None) -> None:
    """Leave a settlement for `retry_settlements`."""
    local.instance(_Backlog)[entry.id] = lambda: settle(entry, charge, also)


def retry_settlements() -> None:
    backlog = local.instance(_Backlog)
    for request_id, attempt in list(backlog.items()):
        try:
            attempt()
        except store.DB_ERRORS:
            backlog[request_id] = backlog.pop(request_id)  # to the back, so that it holds up no other
            raise
        except Exception:
            log.exception("Request %s cannot be settled; its hold will expire.", request_id)
            holds.stop_renewing(request_id)
        backlog.pop(request_id, None)


def renew_and_expire() -> None:
    """Renew this worker's holds, and log as failed the requests of any worker's that have expired."""

    def job() -> None:
        holds.renew()
        for hold in holds.release_expired():
            stored = wire.to_text(to_stored(_WORKER_STOPPED))
            request_log.record(
                Entry(*hold, "failed", error=str(_WORKER_STOPPED), error_message=stored, billed_model=hold.model)
            )

    if holds.need_attention():
        store.write(job, durable=False)
