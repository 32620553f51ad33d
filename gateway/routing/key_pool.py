"""Which key of which target to try next, and which keys are cooling down after a failure."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gateway import store
from gateway.protocol.failures import UpstreamError
from gateway.routing import guesses, health
from gateway.routing.targets import Key, Target
from gateway.store import local

# For each kind of failure: the seconds of cooldown when the vendor names none, and whether it is for every model.
COOLDOWNS = {"bad_key": (600, True), "no_quota": (600, True), "rate_limit": (10, False), "no_model": (300, False)}
MAX_COOLDOWN = 24 * 3600
_UPSERT = """
    INSERT INTO key_rests (key_id, model, reason, detail, until, firm)
    SELECT id, ?, ?, ?, ?, ? FROM provider_keys WHERE id = ?
    ON CONFLICT (key_id, model) DO UPDATE
    SET reason = excluded.reason, detail = excluded.detail, until = excluded.until, firm = excluded.firm"""
_NOTE_FAILURE = """
    INSERT INTO key_rests (key_id, model, reason, detail, until, firm)
    SELECT id, '', ?, ?, 0, FALSE FROM provider_keys WHERE id = ?
    ON CONFLICT (key_id, model) DO UPDATE SET reason = excluded.reason, detail = excluded.detail"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cooldown:
    reason: str
    until: float
    from_retry_after: bool  # the vendor named the wait, so not even a last resort may cut it short
    scope: str = ""  # one of `_scopes`


@dataclass(frozen=True)
class Candidate:
    """One key at one target."""

    target: Target
    key: Key
    cooldown: Cooldown | None
    has_failed: bool = False  # it was refused or failed its test, and has not worked since
    instead_of: Target | None = None  # the same model in a format for which the host had no route

    @property
    def name(self) -> str:
        return f"{self.key.id}:{self.target.format}:{self.target.model}"


Cooldowns = dict[tuple[int, str], Cooldown]  # by key id and scope


@dataclass
class _Cache:
    version: int | None = None
    cooldowns: Cooldowns = field(default_factory=dict)


def cooldowns(version: int) -> Cooldowns:
    """All keys' cooldowns, as of the health version that the caller has just read."""
    cache = local.instance(_Cache)
    if cache.version != version:
        cache.cooldowns, cache.version = stored_cooldowns(), version
    return cache.cooldowns


def stored_cooldowns() -> Cooldowns:
    rows = store.rows("SELECT key_id, model, reason, until, firm FROM key_rests")
    return {(key, scope): Cooldown(reason, until, bool(firm)) for key, scope, reason, until, firm in rows}


def candidates(targets: Sequence[Target], resting: Cooldowns, conversation: str) -> list[Candidate]:
    """Every key of every target, best first. `resting` is what `cooldowns` gave.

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
            current = [one for scope in scopes if (one := resting.get((key.id, scope))) and one.until > now]
            strictest = max(current, key=lambda one: (one.from_retry_after, one.until), default=None)
            found.append(Candidate(target, key, strictest, (key.id, "") in resting))
    return found


def in_fallback_format(candidate: Candidate) -> Candidate:
    """The same key and model, in the format to fall back on. Without such a format, it is the candidate itself."""
    target = candidate.target
    return replace(candidate, target=target.fallback, instead_of=target) if target.fallback else candidate


def start_cooldown(candidate: Candidate, error: UpstreamError) -> Cooldown | None:
    """Tell every worker to pass over a key for a while, if the error is the key's or the vendor asks for a wait."""
    everything, model, model_in_format = _scopes(candidate.target)
    if error.kind in COOLDOWNS:
        wait: float = COOLDOWNS[error.kind][0]
        whole_key = COOLDOWNS[error.kind][1] and not error.one_model
        # A 404 may mean only that the host lacks the format.
        scope = everything if whole_key else model_in_format if error.kind == "no_model" else model
    elif error.kind == "server" and error.retry_after:
        wait, scope = error.retry_after, model_in_format
    else:
        return None
    is_clients_choice = candidate.target.named_by_client or candidate.target.side_route
    if is_clients_choice and scope != everything and error.kind in ("no_model", "bad_key"):
        return None  # the name may be a typo, or the model may have no such route
    hint = error.retry_after if error.kind in ("rate_limit", "server", "no_quota") else None
    wait = wait if hint is None else min(hint, MAX_COOLDOWN)
    cooldown = Cooldown(error.kind, time.time() + wait, hint is not None and error.kind == "rate_limit", scope)
    row = (scope, cooldown.reason, error.message[:300], cooldown.until, cooldown.from_retry_after, candidate.key.id)

    def job() -> None:
        # The row for a whole key outlasts its cooldown, to show the failure until the key works again.
        store.execute("DELETE FROM key_rests WHERE until < ? AND model <> ''", (time.time(),))
        store.execute(_UPSERT, row)

    provider = candidate.target.upstream.name
    log.warning("Key %s of %r cools down for %.0f s: %s", candidate.key.id, provider, wait, error.kind)
    health.save(job)
    return cooldown


def note_failed_test(key_id: int, kind: str, detail: str) -> None:
    """Show a key as failed until it works again. That starts no cooldown, since the test may have been at fault."""
    health.save(lambda: store.execute(_NOTE_FAILURE, (kind, detail, key_id)))


def end_cooldown(candidate: Candidate) -> None:
    values = (candidate.key.id, *_scopes(candidate.target))
    health.save(lambda: store.execute("DELETE FROM key_rests WHERE key_id = ? AND model IN (?, ?, ?)", values))


def worked(candidate: Candidate) -> None:
    """Note that a key has just served a request."""
    if candidate.cooldown or candidate.has_failed:
        end_cooldown(candidate)
    if candidate.instead_of:
        guesses.remember(candidate.instead_of)


def applies_to(cooldown: Cooldown, candidate: Candidate) -> bool:
    return cooldown.scope in _scopes(candidate.target)


def _scopes(target: Target) -> tuple[str, str, str]:
    """What a key can cool down for: everything, one model, or one model in one format."""
    model = health.model_of(target)
    return "", model, f"{model} as {target.format}"


def _draw(conversation: str, name: str) -> float:
    """A number between 0 and 1 that depends on nothing but its arguments."""
    digest = hashlib.blake2b(f"{conversation}\n{name}".encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 1) / (2**48 + 1)
