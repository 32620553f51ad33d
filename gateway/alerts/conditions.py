"""The conditions that raise an alert. These reads may be slow. A message holds no key and no vendor's words."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from gateway import store
from gateway.base.messages import Message, to_stored
from gateway.billing import ledger, money
from gateway.routing import price_warnings
from gateway.routing.table import RoutingTable
from gateway.usage import request_log, rollups

KEY, MODEL, BALANCE, LEDGER = "key_set_aside", "model_down", "low_balance", "ledger_mismatch"
BREAKER, BELOW_COST, UNPRICED = "breaker_open", "below_cost", "unpriced"
FAILURES, FAILURE_SECONDS = 3, 600
_MAX_LOSSES = 20  # customers choose the names that a prefix serves
_BRIEF_SECONDS = 60  # a rate limit that passes this soon is routine
_ACTIVE_SECONDS = 7 * 86_400
_VERIFY = "Run `gateway ledger verify`."
_REASONS = {
    "bad_key": Message("the vendor refused it", code="alert.bad_key"),
    "no_quota": Message("its account at the vendor is out of credit or quota", code="alert.no_quota"),
    "rate_limit": Message("it has reached a rate limit", code="alert.rate_limit"),
    "no_model": Message("the vendor does not offer it that model", code="alert.no_model"),
    "server": Message("the vendor is down and asked for a wait", code="alert.server"),
}
_IN_COOLDOWN = "until > ? AND (reason NOT IN ('rate_limit', 'server') OR until > ?)"
_KEYS = f"""
    SELECT key_id, providers.name, model, reason FROM key_rests
    JOIN provider_keys ON provider_keys.id = key_id JOIN providers ON providers.id = provider_id
    WHERE provider_keys.enabled AND providers.enabled AND {_IN_COOLDOWN} ORDER BY key_id, model DESC"""
_WITHOUT_KEY = f"""
    SELECT name FROM mappings WHERE enabled AND alias_of IS NULL AND NOT EXISTS (
        SELECT 1 FROM mapping_targets AS targets
        JOIN providers ON providers.id = targets.provider_id
        JOIN provider_keys ON provider_keys.provider_id = providers.id
        WHERE mapping_id = mappings.id AND providers.enabled AND provider_keys.enabled AND NOT EXISTS (
            SELECT 1 FROM key_rests WHERE key_id = provider_keys.id
            AND model IN ('', COALESCE(upstream_model, mappings.name)) AND {_IN_COOLDOWN}))"""
# One account's failures with a name that no model lists may come from a typo.
_BREAKERS = """
    SELECT providers.id, providers.name, host, model, account_id FROM breakers
    JOIN providers ON providers.id = breakers.provider_id
    WHERE providers.enabled AND retry_at > 0 AND expires_at > ? AND (account_id IS NULL OR EXISTS (
        SELECT 1 FROM mapping_targets AS targets JOIN mappings ON mappings.id = mapping_id
        WHERE targets.provider_id = providers.id AND breakers.model IN (
            COALESCE(upstream_model, mappings.name), COALESCE(upstream_model, mappings.name) || ' for ' || kind)))
    ORDER BY breakers.id"""
# Any name that a client makes up may lead to the default model.
_NAME = "CASE WHEN route = 'default' THEN '(default)' ELSE model END"
_FAILED = f"""
    SELECT {_NAME}, id FROM request_log
    WHERE id > ? AND status = 503 AND route IS NOT NULL ORDER BY id DESC LIMIT 5000"""
_LAST_SERVED = f"SELECT {_NAME}, MAX(id) FROM request_log WHERE id > ? AND outcome = 'ok' GROUP BY 1"
_REFUSED = """
    SELECT id, unpriced FROM request_log WHERE id > ? AND outcome = 'refused' AND unpriced IS NOT NULL
    ORDER BY id DESC LIMIT 1000"""
_LOW = """
    SELECT id, name, balance FROM users WHERE enabled AND NOT unlimited AND balance < ? AND plans_until < ?
    AND EXISTS (SELECT 1 FROM credit_transactions WHERE user_id = users.id AND created_at > ?) ORDER BY id"""


class Condition(NamedTuple):
    kind: str
    identity: str  # the same for as long as it is the same trouble
    subject: str
    message: str
    stored_message: dict[str, Any] | None = None  # from `to_stored`, for the console


def current(now: float, low_balance: int) -> list[Condition]:
    serving = [*_keys(now), *_breakers(now), *_models_without_key(now), *_failing_models(now)]
    return [*serving, *_losses(now), *_unpriced(now), *_balances(now, low_balance)]


def in_prices() -> list[Condition]:
    """The models whose prices lie below their cost. This works out the prices of every target."""
    table = RoutingTable()
    return [
        _below_cost(name, upstream.name, message)
        for upstream in table.upstreams.values()
        for name, target in table.served_by(upstream)
        if upstream.active and table.mappings[name]["enabled"] and target.prices
        if (message := price_warnings.below_cost(name, upstream.name, target.prices))
    ]


def in_ledger() -> list[Condition]:
    """Whether the ledger fails to verify. This reads every entry."""
    try:
        wrong = ledger.verify()
    except store.DB_ERRORS:
        message = Message("The ledger could not be read.", code="alert.ledger_unreadable", hint=_VERIFY)
        return [_condition(LEDGER, "unreadable", "ledger", message)]
    if not wrong:
        return []
    names = ", ".join(account["user"][:40] for account in wrong[:5]) + (", ..." if len(wrong) > 5 else "")
    message = Message(
        "The ledger does not verify: the balance is not the sum of the entries for {names}.",
        code="alert.ledger_mismatch",
        names=names,
        hint=_VERIFY,
    )
    return [_condition(LEDGER, f"{len(wrong)}:{names}", "ledger", message)]


def _keys(now: float) -> Iterator[Condition]:
    for key_id, provider, model, reason in store.rows(_KEYS, (now, now + _BRIEF_SECONDS)):
        scope = Message(" for {model}", code="alert.for_model", model=model[:100]) if model else ""
        message = Message(
            "Key {key} of the provider {provider} is set aside{scope}: {why}.",
            code="alert.key_cooldown",
            key=key_id,
            provider=provider,
            scope=scope,
            why=_REASONS.get(reason, reason),
        )
        yield _condition(KEY, f"{key_id}:{reason}", provider, message)


def _breakers(now: float) -> Iterator[Condition]:
    for provider_id, provider, host, model, account_id in store.rows(_BREAKERS, (now,)):
        message = Message(
            "The provider {provider} keeps failing{scope}, so its circuit breaker is open{whose}.",
            code="alert.breaker_open",
            provider=provider,
            scope=Message(" for {model}", code="alert.for_model", model=model[:100]) if model else "",
            whose=Message(" for the one account that met the failures", code="alert.one_account") if account_id else "",
        )
        yield _condition(BREAKER, f"{provider_id}:{host or model}", provider, message)


def _models_without_key(now: float) -> Iterator[Condition]:
    for (name,) in store.rows(_WITHOUT_KEY, (now, now + _BRIEF_SECONDS)):
        yield _model_down(name, Message("each of its keys is set aside, disabled or missing", code="alert.no_key"))


def _failing_models(now: float) -> Iterator[Condition]:
    """Models whose last requests all failed. An outage starts no cooldown, so it shows only in the log."""
    since = (request_log.id_at(now - FAILURE_SECONDS),)
    failed = store.rows(_FAILED, since)
    served = dict(store.rows(_LAST_SERVED, since)) if len(failed) >= FAILURES else {}
    for name, count in Counter(name for name, request in failed if request > served.get(name, "")).items():
        if count >= FAILURES:
            yield _model_down(
                name[:100], Message("its last {count} requests failed", code="alert.failures", count=count)
            )


def _model_down(name: str, why: str) -> Condition:
    message = Message("The model {name} has no working target: {why}.", code="alert.model_down", name=name, why=why)
    return _condition(MODEL, name.casefold(), name, message)


def _losses(now: float) -> Iterator[Condition]:
    """Models for which customers paid less than the vendor charged, in this hour and the last."""
    for name, provider, loss in rollups.losses(now - rollups.HOUR)[:_MAX_LOSSES]:
        message = Message(
            "Recent requests for {name} cost {loss} dollars more at {provider} than customers were charged.",
            code="alert.sold_at_a_loss",
            name=name[:100],
            provider=provider,
            loss=money.show(loss),
        )
        yield _below_cost(name[:100], provider, message)


def _below_cost(name: str, provider: str, message: Message) -> Condition:
    return _condition(BELOW_COST, f"{provider}:{name.casefold()}", name, message)


def _unpriced(now: float) -> Iterator[Condition]:
    """Refusals for want of a price. Customers name the units, so there is one alert for each model or provider."""
    for request_id, stored in store.rows(_REFUSED, (request_log.id_at(now - FAILURE_SECONDS),)):
        denied = json.loads(stored)
        name = denied["subject"]
        message = Message(
            "A request was refused because {name} has no price for {units}.",
            code="alert.unpriced",
            hint=f"`gateway log show {request_id}` has the command that would allow it.",
            name=name,
            units=", ".join(denied["units"])[:100],
        )
        yield _condition(UNPRICED, name, name, message)


def _balances(now: float, low_balance: int) -> Iterator[Condition]:
    """The active accounts whose balance is low. Those that have a plan need no balance, and are left out."""
    if low_balance:
        for user_id, name, balance in store.rows(_LOW, (low_balance, now, now - _ACTIVE_SECONDS)):
            message = Message(
                "The balance of {name} is {balance} dollars, below {threshold}.",
                code="alert.low_balance",
                name=name,
                balance=money.show(balance),
                threshold=money.show(low_balance),
            )
            yield _condition(BALANCE, str(user_id), name, message)


def _condition(kind: str, identity: str, subject: str, message: Message) -> Condition:
    return Condition(kind, identity, subject, str(message), to_stored(message))
