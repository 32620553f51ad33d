"""Sends each new alert once. One worker at a time checks, and the database remembers what has been sent."""

import logging
import secrets
import time
from typing import Any

import msgspec
from msgspec import Struct

from gateway import store
from gateway.alerts import conditions, webhook
from gateway.alerts.conditions import Condition
from gateway.base import outbound, tasks
from gateway.base.messages import as_message, to_stored
from gateway.billing import money
from gateway.store import options
from models import Setting

GAP_SECONDS, MAX_GAP_SECONDS = 4, 30
IDLE_SECONDS, LEASE_SECONDS = 600, 300
VERIFY_SECONDS = 6 * 3600
MAX_RETRY_SECONDS = 600
# A condition alerts again only after it has been absent this long. A bad key starts a cooldown every few minutes.
QUIET_SECONDS = {
    conditions.KEY: 6 * 3600,
    conditions.BREAKER: 3600,
    conditions.MODEL: 3600,
    conditions.BALANCE: 0,
    conditions.LEDGER: 0,
    conditions.BELOW_COST: 24 * 3600,
    conditions.UNPRICED: 24 * 3600,
}
_TIMER, _STATE = "alerts_timer", "alerts_state"
_OUTCOME = ("delivered_at", "error", "stored_error", "failures", "retry_at", "updates")
# One of these moves with any change that could bring an alert.
_TIMER_AND_MARKS = f"""
    SELECT value, config, health, (SELECT MAX(id) FROM credit_transactions), (SELECT MAX(id) FROM request_log)
    FROM settings CROSS JOIN versions WHERE name = '{_TIMER}'"""

log = logging.getLogger(__name__)


class Timer(Struct):
    not_before: float = 0
    not_after: float = 0
    marks: list[Any] = []


class Alert(Struct):
    id: str
    kind: str
    subject: str
    message: str
    at: float
    seen_at: float
    sent: bool = False
    stored_message: dict[str, Any] | None = None

    def shown(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "kind", "subject", "message", "at")}


class State(Struct):
    alerts: dict[str, Alert] = {}
    in_ledger: list[Condition] = []
    verified_at: float = 0
    in_prices: list[Condition] = []
    priced_config: int = 0  # the configuration's version when `in_prices` was found
    delivered_at: float | None = None
    error: str | None = None
    stored_error: dict[str, Any] | None = None
    failures: int = 0
    retry_at: float = 0
    failed_config: int = 0
    updates: int = 0  # how often a test or a new URL has replaced the last delivery's outcome

    def waiting(self) -> list[Alert]:
        return [alert for alert in self.alerts.values() if not alert.sent]


def enable() -> None:
    """Create the timer and state that make workers check for alerts, unless they exist. Call inside a write."""
    fresh = [(_TIMER, _text(Timer())), (_STATE, _text(State()))]
    Setting.insert_many(fresh, [Setting.name, Setting.value]).on_conflict_ignore().execute()


def disable() -> bool:
    """Delete the webhook and all that waits for it. False if there was none. Call inside a write."""
    return bool(Setting.delete().where(Setting.name.in_([webhook.OPTION, _TIMER, _STATE])).execute())


def note_test(error: str | None) -> None:
    """Keep a test's outcome as that of the last delivery."""
    if error is None:
        _update_outcome(delivered_at=time.time(), error=None, stored_error=None, failures=0, retry_at=0)
    else:
        _update_outcome(error=str(error), stored_error=to_stored(error))


def forget_deliveries() -> None:
    """Forget the last delivery's outcome, which says nothing about a new URL. Call inside a write."""
    _update_outcome(delivered_at=None, error=None, stored_error=None, failures=0, retry_at=0)


def show() -> dict[str, Any] | None:
    if not (hook := webhook.get()):
        return None
    state = _state()
    return {
        "host": hook.host,
        "format": hook.chosen_format,
        "low_balance": money.show(hook.low_balance),
        "delivered_at": state.delivered_at,
        "error": as_message(state.error, state.stored_error),
        "ledger_checked_at": state.verified_at or None,
        "alerts": [
            {**alert.shown(), "message": as_message(alert.message, alert.stored_message), "sent": alert.sent}
            for alert in state.alerts.values()
        ],
    }


def check() -> None:
    """Send any new alerts. Each worker runs this on a timer; while nothing changes it is one read."""
    for stored, *marks in store.rows(_TIMER_AND_MARKS):
        timer, now = msgspec.json.decode(stored, type=Timer), time.time()
        clock_went_back = timer.not_before > now + max(LEASE_SECONDS, MAX_GAP_SECONDS) + tasks.CLOCK_SKEW
        if not clock_went_back and (now < timer.not_before or (marks == timer.marks and now < timer.not_after)):
            return
        lease = _text(Timer(now + LEASE_SECONDS))
        if not _move_timer(stored, lease):
            return
        wait: float = GAP_SECONDS
        try:
            wait = _round(now, config=marks[0])
        finally:
            # On a busy gateway a round has more to read, so rounds come less often and keep to a small share of a core.
            end = time.time()
            gap = min(max(50 * (end - now), GAP_SECONDS), MAX_GAP_SECONDS)
            _move_timer(lease, _text(Timer(end + gap, end + wait, marks)))


def _round(now: float, config: int) -> float:
    """Look for conditions and send their alerts. Returns the seconds until the next round, should nothing change."""
    if not (hook := webhook.get()):
        return IDLE_SECONDS
    state = _state()
    if now - state.verified_at >= VERIFY_SECONDS:
        state.in_ledger, state.verified_at = tasks.offload(conditions.in_ledger), now
    if config != state.priced_config:
        state.in_prices, state.priced_config = tasks.offload(conditions.in_prices), config
    current = tasks.offload(lambda: conditions.current(now, hook.low_balance))
    _merge(state, state.in_ledger + state.in_prices + current, now)
    # A change of settings may have mended the webhook.
    if state.waiting() and (now >= state.retry_at or config != state.failed_config):
        _save(state)  # if the worker dies now, the alerts go again under the same ids
        _send(hook, state, config)
    _save(state)
    return state.retry_at - now if state.waiting() else IDLE_SECONDS


def _merge(state: State, found: list[Condition], now: float) -> None:
    for kind, identity, subject, message, stored_message in found:
        new = Alert(secrets.token_hex(8), kind, subject, message, now, now, stored_message=stored_message)
        state.alerts.setdefault(f"{kind}:{identity}", new).seen_at = now
    state.alerts = {
        name: alert
        for name, alert in state.alerts.items()
        if not alert.sent or now - alert.seen_at <= QUIET_SECONDS[alert.kind]
    }


def _send(hook: webhook.Webhook, state: State, config: int) -> None:
    """Send as many alerts as fit one message, with low balances last. The rest go in the next round."""
    batch: list[Alert] = []
    size = 0
    for alert in sorted(state.waiting(), key=lambda alert: alert.kind == conditions.BALANCE):
        size += len(alert.message.encode()) + 1
        if batch and size > webhook.MAX_TEXT_BYTES:
            break
        batch.append(alert)
    try:
        webhook.deliver(hook, [alert.shown() for alert in batch])
    except outbound.UnreachableError as error:
        state.error, state.stored_error = str(error), to_stored(error.message)
        state.failures, state.failed_config = state.failures + 1, config
        state.retry_at = time.time() + min(GAP_SECONDS * 2**state.failures, MAX_RETRY_SECONDS)
        log.warning("The webhook at %s did not take an alert, which will be sent again: %s", hook.host, error)
        return
    for alert in batch:
        alert.sent = True
    state.delivered_at, state.error, state.failures, state.retry_at = time.time(), None, 0, 0


def _move_timer(before: str, after: str) -> bool:
    move = Setting.update(value=after).where((Setting.name == _TIMER) & (Setting.value == before))
    return bool(store.write(move.execute, durable=False))


def _state() -> State:
    return msgspec.convert(options.get(_STATE, {}), State)


def _update_outcome(**outcome: Any) -> None:
    def job() -> None:
        state = _state()
        _put(msgspec.structs.replace(state, **outcome, updates=state.updates + 1))

    store.write(job)


def _save(state: State) -> None:
    """Store what a round found. The outcome of a test or a new URL that came while it ran is newer, and stays."""

    def job() -> None:
        stored = _state()
        newer = {name: getattr(stored, name) for name in _OUTCOME if stored.updates != state.updates}
        _put(msgspec.structs.replace(state, **newer))

    store.write(job, durable=False)


def _put(state: State) -> None:
    """Store the dispatcher's state. Call inside a write.

    It bypasses `options`, whose writes make every worker rebuild its routing table.
    """
    Setting.update(value=_text(state)).where(Setting.name == _STATE).execute()


def _text(value: Struct) -> str:
    return msgspec.json.encode(value).decode()
