"""Which key of which target to try next, and which keys are set aside."""

import hashlib
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway import store
from gateway.protocol.failures import UpstreamError
from gateway.routing.targets import Key, Target

# How long a key rests when the vendor does not say, and whether that is for every model.
RESTS = {"bad_key": (600, True), "no_quota": (600, True), "rate_limit": (10, False), "no_model": (300, False)}
MAX_REST = 24 * 3600
# A quick failure costs the next request little, so only an outage that keeps requests waiting earns a rest.
SLOW_SECONDS, SLOW_FAULTS, OUTAGE_REST = 5, 3, 60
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
    firm: bool  # the vendor named the wait, so not even a last resort may cut it short
    scope: str = ""  # one of `_scopes`


@dataclass(frozen=True)
class Candidate:
    target: Target
    key: Key
    rest: Rest | None

    @property
    def name(self) -> str:
        return f"{self.key.id}:{self.target.format}:{self.target.model}"


Rests = dict[tuple[int, str], Rest]
_slow_faults: Counter[str] = Counter()  # in a row, as this worker has seen them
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
        scopes = _scopes(target)
        for key in sorted(keys, key=lambda key: _draw(conversation, str(key.id))) if len(keys) > 1 else keys:
            current = [rest for scope in scopes if (rest := resting.get((key.id, scope))) and rest.until > now]
            found.append(Candidate(target, key, max(current, key=lambda rest: (rest.firm, rest.until), default=None)))
    return found


def start_cooldown(candidate: Candidate, error: UpstreamError, seconds: float = 0) -> Rest | None:
    """Tell every worker to pass over a key, if the error is the key's. It returns by itself.

    `seconds` is how long the failure took to come.
    """
    everything, model, model_in_format = _scopes(candidate.target)
    if error.kind in RESTS:
        wait: float = RESTS[error.kind][0]
        # A 403 often means only that this key may not use this model, and a 404 that the host lacks the format.
        whole_key = RESTS[error.kind][1] and error.status != 403
        scope = everything if whole_key else model_in_format if error.kind == "no_model" else model
    elif error.kind == "server" and (error.retry_after or _is_lasting_outage(candidate, seconds)):
        wait, scope = OUTAGE_REST, model_in_format
    else:
        return None
    hint = error.retry_after if error.kind in ("rate_limit", "server", "no_quota") else None
    wait = wait if hint is None else min(hint, MAX_REST)
    rest = Rest(error.kind, time.time() + wait, hint is not None and error.kind == "rate_limit", scope)

    def job() -> None:
        store.execute("DELETE FROM key_rests WHERE until < ?", (time.time(),))
        store.execute(_UPSERT, (scope, rest.reason, error.message[:300], rest.until, rest.firm, candidate.key.id))
        store.execute("UPDATE versions SET health = health + 1")

    log.warning("Key %s of %r rests for %.0f s: %s", candidate.key.id, candidate.target.upstream.name, wait, error.kind)
    _write_if_possible(job)
    return rest


def restore(candidate: Candidate) -> None:
    """A resting key has just worked."""

    def job() -> None:
        scopes = _scopes(candidate.target)
        store.execute("DELETE FROM key_rests WHERE key_id = ? AND model IN (?, ?, ?)", (candidate.key.id, *scopes))
        store.execute("UPDATE versions SET health = health + 1")

    _write_if_possible(job)


def worked(candidate: Candidate) -> None:
    if _slow_faults:
        _slow_faults.pop(candidate.name, None)
    if candidate.rest:
        restore(candidate)


def covers(rest: Rest, candidate: Candidate) -> bool:
    return rest.scope in _scopes(candidate.target)


def _scopes(target: Target) -> tuple[str, str, str]:
    """What a key can rest for: everything, one model, or one model in one format."""
    # Asking a chat model for embeddings must not set a key aside for its chats.
    model = target.model if target.kind == "chat" else f"{target.model} for {target.kind}"
    return "", model, f"{model} as {target.format}"


def _is_lasting_outage(candidate: Candidate, seconds: float) -> bool:
    if seconds < SLOW_SECONDS:
        return False
    if len(_slow_faults) > 10_000:
        _slow_faults.clear()
    _slow_faults[candidate.name] += 1
    return _slow_faults[candidate.name] >= SLOW_FAULTS


def _write_if_possible(job: Callable[[], None]) -> None:
    try:
        store.write(job, durable=False)
    except store.DB_ERRORS as error:
        log.warning("A key's health was not saved: %r", error)


def _draw(conversation: str, name: str) -> float:
    digest = hashlib.blake2b(f"{conversation}\n{name}".encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 1) / (2**48 + 1)
