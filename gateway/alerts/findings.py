"""What is wrong now. These reads may be slow. A message holds no part of a key, and none of a vendor's words."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gateway import store
from gateway.billing import ledger, money
from gateway.usage import request_log

KEY, MODEL, BALANCE, LEDGER = "key_set_aside", "model_down", "low_balance", "ledger_mismatch"
FAILURES, FAILURE_SECONDS = 3, 600
_BRIEF_SECONDS = 60  # a rate limit that passes this soon is routine
_ACTIVE_SECONDS = 7 * 86_400
_REASONS = {
    "bad_key": "the vendor refused it",
    "no_quota": "its account at the vendor is out of credit or quota",
    "rate_limit": "it has reached a rate limit",
    "no_model": "the vendor does not offer it that model",
    "server": "the vendor is down and asked for a wait",
}
_RESTING = "until > ? AND (reason NOT IN ('rate_limit', 'server') OR until > ?)"
_KEYS = f"""
    SELECT key_id, providers.name, model, reason FROM key_rests
    JOIN provider_keys ON provider_keys.id = key_id JOIN providers ON providers.id = provider_id
    WHERE provider_keys.enabled AND providers.enabled AND {_RESTING} ORDER BY key_id, model DESC"""
_WITHOUT_KEY = f"""
    SELECT name FROM mappings WHERE enabled AND alias_of IS NULL AND NOT EXISTS (
        SELECT 1 FROM mapping_targets AS targets
        JOIN providers ON providers.id = targets.provider_id
        JOIN provider_keys ON provider_keys.provider_id = providers.id
        WHERE mapping_id = mappings.id AND providers.enabled AND provider_keys.enabled AND NOT EXISTS (
            SELECT 1 FROM key_rests WHERE key_id = provider_keys.id
            AND model IN ('', COALESCE(upstream_model, mappings.name)) AND {_RESTING}))"""
# Any name that a client makes up may lead to the default model.
_NAME = "CASE WHEN route = 'default' THEN '(default)' ELSE model END"
_FAILED = f"""
    SELECT {_NAME}, id FROM request_log
    WHERE id > ? AND status = 503 AND route IS NOT NULL ORDER BY id DESC LIMIT 5000"""
_LAST_SERVED = f"SELECT {_NAME}, MAX(id) FROM request_log WHERE id > ? AND outcome = 'ok' GROUP BY 1"
_LOW = """
    SELECT id, name, balance FROM users WHERE enabled AND NOT unlimited AND balance < ?
    AND EXISTS (SELECT 1 FROM credit_transactions WHERE user_id = users.id AND created_at > ?) ORDER BY id"""


class Finding(NamedTuple):
    kind: str
    identity: str  # the same for as long as it is the same trouble
    subject: str
    message: str


def current(now: float, low_balance: int) -> list[Finding]:
    return [*_keys(now), *_models_without_key(now), *_failing_models(now), *_balances(now, low_balance)]


def in_ledger() -> list[Finding]:
    """Reads every entry."""
    try:
        wrong = ledger.verify()
    except store.DB_ERRORS:
        return [Finding(LEDGER, "unreadable", "ledger", "The ledger could not be read. Run `gateway ledger verify`.")]
    if not wrong:
        return []
    names = ", ".join(account["user"][:40] for account in wrong[:5]) + (", ..." if len(wrong) > 5 else "")
    message = f"The ledger does not verify: the balance is not the sum of the entries for {names}."
    return [Finding(LEDGER, f"{len(wrong)}:{names}", "ledger", f"{message} Run `gateway ledger verify`.")]


def _keys(now: float) -> Iterator[Finding]:
    for key_id, provider, model, reason in store.rows(_KEYS, (now, now + _BRIEF_SECONDS)):
        scope = f" for {model[:100]}" if model else ""
        message = f"Key {key_id} of the provider {provider} is set aside{scope}: {_REASONS.get(reason, reason)}."
        yield Finding(KEY, f"{key_id}:{reason}", provider, message)


def _models_without_key(now: float) -> Iterator[Finding]:
    for (name,) in store.rows(_WITHOUT_KEY, (now, now + _BRIEF_SECONDS)):
        yield _model_down(name, "each of its keys is set aside, disabled or missing")


def _failing_models(now: float) -> Iterator[Finding]:
    """An outage sets no key aside, so it shows only in the log."""
    since = (request_log.id_at(now - FAILURE_SECONDS),)
    failed = store.rows(_FAILED, since)
    served = dict(store.rows(_LAST_SERVED, since)) if len(failed) >= FAILURES else {}
    for name, count in Counter(name for name, request in failed if request > served.get(name, "")).items():
        if count >= FAILURES:
            yield _model_down(name[:100], f"its last {count} requests failed")


def _model_down(name: str, why: str) -> Finding:
    return Finding(MODEL, name.casefold(), name, f"The model {name} has no working target: {why}.")


def _balances(now: float, low_balance: int) -> Iterator[Finding]:
    if low_balance:
        for user_id, name, balance in store.rows(_LOW, (low_balance, now - _ACTIVE_SECONDS)):
            message = f"The balance of {name} is {money.show(balance)} dollars, below {money.show(low_balance)}."
            yield Finding(BALANCE, str(user_id), name, message)
