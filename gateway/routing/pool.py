"""Which key of which target to try next, and which keys are set aside."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway import store
from gateway.protocol.failures import UpstreamError
from gateway.routing.targets import Key, Target

# How long a key rests when the vendor does not say, and whether that is for every model.
RESTS = {"bad_key": (600, True), "no_quota": (600, True), "rate_limit": (10, False), "no_model": (300, False)}
MAX_REST = 24 * 3600
_UPSERT = """
    INSERT INTO key_rests (key_id, model, reason, detail, until, firm)
    SELECT id, ?, ?, ?, ?, ? FROM provider_keys WHERE id = ?
    ON CONFLICT (key_id, model) DO UPDATE
    SET reason = excluded.reason, detail = excluded.detail, until = excluded.until, firm = excluded.firm"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rest:
    reason: str
    until: float
    firm: bool


@dataclass(frozen=True)
class Candidate:
    target: Target
    key: Key
    rest: Rest | None

    @property
    def name(self) -> str:
        return f"{self.key.id}:{self.target.format}:{self.target.model}"


Rests = dict[tuple[int, str], Rest]
_cached: tuple[object, Rests] = (None, {})


def rests(version: int) -> Rests:
    global _cached
    if _cached[0] != (stamp := (store.settings(), version)):
        found = store.rows("SELECT key_id, model, reason, until, firm FROM key_rests")
        _cached = stamp, {(key, model): Rest(reason, until, bool(firm)) for key, model, reason, until, firm in found}
    return _cached[1]


def candidates(targets: Sequence[Target], resting: Rests, conversation: str) -> list[Candidate]:
    """Every key of every target, best first.

    Rendezvous hashing gives a conversation the same order in every worker, so it stays on one key and that key's
    prompt cache, while different conversations spread in proportion to the weights.
    """
    now = time.time()
    if len(targets) > 1:
        targets = sorted(
            targets, key=lambda t: (t.priority, -math.log(_draw(conversation, f"{t.issuer}:{t.model}")) / t.weight)
        )
    found = []
    for target in targets:
        keys: Sequence[Key] = target.upstream.keys
        for key in sorted(keys, key=lambda key: _draw(conversation, str(key.id))) if len(keys) > 1 else keys:
            current = [
                rest for model in ("", target.model) if (rest := resting.get((key.id, model))) and rest.until > now
            ]
            found.append(Candidate(target, key, max(current, key=lambda rest: rest.until, default=None)))
    return found


def set_aside(candidate: Candidate, error: UpstreamError) -> Rest | None:
    """Tell every worker to pass over a key, if the error is the key's. It returns by itself."""
    hinted_outage = error.kind == "server" and bool(error.retry_after)
    if error.kind not in RESTS and not hinted_outage:
        return None
    seconds, every_model = RESTS.get(error.kind, (0, False))
    # A 403 often means only that this key may not use this model.
    model = "" if every_model and error.status != 403 else candidate.target.model
    hinted = error.retry_after is not None and error.kind in ("rate_limit", "server", "no_quota")
    wait = min(error.retry_after or 0, MAX_REST) if hinted else seconds
    rest = Rest(error.kind, time.time() + wait, hinted and error.kind == "rate_limit")

    def job() -> None:
        store.execute("DELETE FROM key_rests WHERE until < ?", (time.time(),))
        store.execute(_UPSERT, (model, rest.reason, error.message[:300], rest.until, rest.firm, candidate.key.id))
        store.execute("UPDATE versions SET health = health + 1")

    log.warning("Key %s of %r rests for %.0f s: %s", candidate.key.id, candidate.target.upstream.name, wait, error.kind)
    _write_if_possible(job)
    return rest


def restore(candidate: Candidate) -> None:
    """A resting key has just worked."""

    def job() -> None:
        store.execute(
            "DELETE FROM key_rests WHERE key_id = ? AND model IN ('', ?)", (candidate.key.id, candidate.target.model)
        )
        store.execute("UPDATE versions SET health = health + 1")

    _write_if_possible(job)


def _write_if_possible(job: Callable[[], None]) -> None:
    try:
        store.write(job, durable=False)
    except store.TROUBLE as error:
        log.warning("A key's health was not saved: %r", error)


def _draw(conversation: str, name: str) -> float:
    digest = hashlib.blake2b(f"{conversation}\n{name}".encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 1) / (2**48 + 1)
