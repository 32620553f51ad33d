"""Circuit breakers, which keep requests away from a target or host that keeps failing.

A breaker opens after a few failures with no answer between them. After a pause it lets one request through as a
trial, and any answer closes it. A request can itself make a healthy target fail or fall silent, so a breaker whose
failures all came from one account is open for that account alone.
"""

import logging
import time
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple, TypedDict
from urllib.parse import urlsplit

from gateway import store
from gateway.base import tasks
from gateway.base.parsing import timestamp
from gateway.protocol.failures import UpstreamError
from gateway.routing import health
from gateway.routing.targets import Target
from gateway.store import local

FAILURES_TO_OPEN = 3
FIRST_PAUSE, MAX_PAUSE = 15, 300
TRIAL_SECONDS = 120  # another trial may begin if one has not ended by then
EXPIRY_SECONDS = 3600
_MAX_FOR_ACCOUNT = 50  # clients can make up model names
_COLUMNS = "provider_id, host, model, format, failures, account_id, detail, retry_at, expires_at"
_ONE = "provider_id = ? AND host = ? AND model = ? AND format = ?"

log = logging.getLogger(__name__)


class Circuit(NamedTuple):
    """What a breaker guards: a provider's host, or one of its models in one format."""

    provider_id: int
    host: str = ""
    model: str = ""
    format: str = ""


@dataclass(frozen=True)
class Breaker:
    failures: int
    account_id: int | None  # None if the failures were not all one account's
    detail: str
    retry_at: float  # when a trial is due; 0 while it is closed
    expires_at: float

    def is_open_for(self, account_id: int | None) -> bool:
        return bool(self.retry_at) and self.account_id in (None, account_id) and self.expires_at > time.time()


class BreakerRecord(TypedDict):
    """An open breaker, for commands, the admin API and pages."""

    host: str | None
    model: str | None
    format: str | None
    state: str  # "open", or "half_open" once a trial is due
    failures: int
    account_id: int | None
    detail: str
    retry_at: str


@dataclass
class _Cache:
    version: int | None = None
    breakers: dict[Circuit, Breaker] = field(default_factory=dict)


class Breakers:
    """The breakers as one request sees and changes them. While every target is healthy, it uses no database."""

    def __init__(self, version: int, account_id: int) -> None:
        self._account_id = account_id
        self._trials: set[Circuit] = set()
        self._cache = local.instance(_Cache)
        if self._cache.version != version:
            self._cache.breakers, self._cache.version = _read("expires_at > ?", time.time()), version

    def is_open(self, target: Target) -> bool:
        """Whether the target is to be passed over, with no trial due."""
        return any(breaker.retry_at > time.time() for breaker in self._open(target).values())

    def admits(self, target: Target) -> bool:
        """Whether the request may go to the target now. Of the requests that find a trial due, one gets it."""
        return not self.is_open(target) and all(map(self._claim_trial, self._open(target)))

    def failed(self, target: Target, error: UpstreamError) -> None:
        """Count a failure that came before any content."""
        if error.kind == "server" and error.outage:
            host, model = _circuits(target)
            # No request can stop a host from accepting connections.
            circuit, account_id = (host, None) if error.outage == "host" else (model, self._account_id)
            if circuit not in self._open(target):
                self._count(target, circuit, account_id, error.message[:300])
        if error.status and (host := _circuits(target)[0]) in self._cache.breakers:
            self._close([host])
        self.release()

    def answered(self, target: Target) -> None:
        if self._cache.breakers and (known := [one for one in _circuits(target) if one in self._cache.breakers]):
            self._close(known)

    def release(self) -> None:
        """Give up a trial that showed nothing, so that the next request makes one."""
        while self._trials:
            self._set_retry(self._trials.pop(), time.time(), "retry_at > 0")

    def _open(self, target: Target) -> dict[Circuit, Breaker]:
        known = self._cache.breakers
        found = [one for one in _circuits(target) if one in known and one not in self._trials] if known else ()
        return {one: known[one] for one in found if known[one].is_open_for(self._account_id)}

    def _claim_trial(self, circuit: Circuit) -> bool:
        now = time.time()
        if won := self._set_retry(circuit, now + TRIAL_SECONDS, "retry_at <= ?", now):
            self._trials.add(circuit)
        return won

    def _set_retry(self, circuit: Circuit, moment: float, condition: str, *values: float) -> bool:
        if known := self._cache.breakers.get(circuit):  # spares this worker's other requests the same write
            self._cache.breakers[circuit] = replace(known, retry_at=moment)
        statement = f"UPDATE breakers SET retry_at = ? WHERE {_ONE} AND {condition}"
        return bool(health.save(lambda: store.execute(statement, (moment, *circuit, *values))))

    def _count(self, target: Target, circuit: Circuit, account_id: int | None, detail: str) -> None:
        was_trial = circuit in self._trials
        self._trials.discard(circuit)
        if breaker := health.save(lambda: _add_failure(circuit, account_id, detail, was_trial)):
            self._cache.breakers[circuit] = breaker
            if breaker.retry_at:
                what = circuit.host or circuit.model
                log.warning("The circuit breaker for %r at %r is open.", what, target.upstream.name)

    def _close(self, circuits: list[Circuit]) -> None:
        for circuit in circuits:
            self._cache.breakers.pop(circuit, None)
            self._trials.discard(circuit)
        tasks.without_waiting(lambda: _delete(circuits))  # a busy database must not hold up the answer


def close(target: Target) -> None:
    """Close the breakers of a target that a test has found to work."""
    _delete(list(_circuits(target)))


def open_at(provider_id: int) -> list[BreakerRecord]:
    """A provider's open breakers."""
    return [_record(circuit, breaker) for circuit, breaker in _open_at(provider_id).items()]


def open_for(target: Target) -> list[BreakerRecord]:
    """The open breakers of a target and of its host."""
    found = _open_at(target.upstream.id)
    return [_record(circuit, found[circuit]) for circuit in _circuits(target) if circuit in found]


def _circuits(target: Target) -> tuple[Circuit, Circuit]:
    provider_id = target.upstream.id
    return Circuit(provider_id, urlsplit(target.root).netloc), Circuit(
        provider_id, "", health.model_of(target), target.format
    )


def _read(condition: str, *values: object) -> dict[Circuit, Breaker]:
    rows = store.rows(f"SELECT {_COLUMNS} FROM breakers WHERE {condition} ORDER BY model, format, host", values)
    return {Circuit(*row[:4]): Breaker(*row[4:]) for row in rows}


def _open_at(provider_id: int) -> dict[Circuit, Breaker]:
    return _read("provider_id = ? AND retry_at > 0 AND expires_at > ?", provider_id, time.time())


def _add_failure(circuit: Circuit, account_id: int | None, detail: str, was_trial: bool) -> Breaker | None:
    """Store one more failure, inside a write."""
    now = time.time()
    store.execute("DELETE FROM breakers WHERE expires_at < ?", (now,))
    old = _read(_ONE, *circuit).get(circuit)
    if old is None:
        if store.rows("SELECT COUNT(*) FROM breakers WHERE account_id = ?", (account_id,))[0][0] >= _MAX_FOR_ACCOUNT:
            return None
        failures = 1
    elif old.is_open_for(account_id) and not was_trial:
        return old  # requests that were under way when it opened do not lengthen the pause
    else:
        # A pause that one account has lengthened starts afresh when it comes to hold for everyone.
        failures = old.failures + 1 if was_trial else min(old.failures + 1, FAILURES_TO_OPEN)
        account_id = account_id if old.account_id == account_id else None
    pause = min(FIRST_PAUSE * 2 ** min(failures - FAILURES_TO_OPEN, 16), MAX_PAUSE)
    new = Breaker(
        failures, account_id, detail, now + pause if failures >= FAILURES_TO_OPEN else 0, now + EXPIRY_SECONDS
    )
    store.execute(f"DELETE FROM breakers WHERE {_ONE}", circuit)
    store.execute(f"INSERT INTO breakers ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*circuit, *astuple(new)))
    return new


def _delete(circuits: list[Circuit]) -> None:
    health.save(lambda: [store.execute(f"DELETE FROM breakers WHERE {_ONE}", circuit) for circuit in circuits])


def _record(circuit: Circuit, breaker: Breaker) -> BreakerRecord:
    return {
        "host": circuit.host or None,
        "model": circuit.model or None,
        "format": circuit.format or None,
        "state": "open" if breaker.retry_at > time.time() else "half_open",
        "failures": breaker.failures,
        "account_id": breaker.account_id,
        "detail": breaker.detail,
        "retry_at": timestamp(breaker.retry_at),
    }
