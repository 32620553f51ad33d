"""Limits on requests and tokens a minute, for all workers at once. Call these inside a write.

The window slides. Traffic is kept by the second, so a check reads at most 61 rows however high the limit is.
"""

import time
from collections.abc import Iterable

from msgspec import Struct

from gateway import store
from gateway.base import tasks
from gateway.base.messages import Message, term
from gateway.billing.limits import Scope
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Usage

MINUTE = 60
_IN_WINDOW = "until > ? AND until <= ?"
_RECENT = f"SELECT until, requests, tokens FROM rates WHERE owner = ? AND {_IN_WINDOW} ORDER BY second DESC"
_ADD = """INSERT INTO rates (owner, second, until, requests, tokens) VALUES (?, ?, ?, ?, ?)
          ON CONFLICT (owner, second) DO UPDATE SET until = excluded.until,
          requests = rates.requests + excluded.requests, tokens = rates.tokens + excluded.tokens"""


class Taken(Struct, frozen=True):
    """The estimate that a request was admitted on."""

    owners: tuple[str, ...]
    second: int
    tokens: int


class Room(Struct, frozen=True):
    """How much of one limit is free."""

    limit: int
    remaining: int
    reset_seconds: float  # until all of it is


def room(scopes: Iterable[Scope], now: float) -> dict[str, Room]:
    """For "requests" and for "tokens", the limit that has the least left. It only reads."""
    found: dict[str, Room] = {}
    for scope in _rated(scopes):
        recent, limits = store.rows(_RECENT, (_row_name(scope), *_window(now))), scope.limits
        for column, what, most in (
            (1, "requests", limits.requests_per_minute),
            (2, "tokens", limits.tokens_per_minute),
        ):
            if most:
                remaining = max(most - sum(row[column] for row in recent), 0)
                if what not in found or remaining < found[what].remaining:
                    found[what] = Room(most, remaining, next((row[0] - now for row in recent if row[column]), 0))
    return found


def take(scopes: tuple[Scope, ...], tokens: int, now: float) -> Taken | None:
    """Count a request and its estimated prompt. Raises GatewayError if a limit has no room for them."""
    rated = _rated(scopes)
    check(rated, tokens, now)
    for scope in rated:
        store.execute(f"DELETE FROM rates WHERE owner = ? AND NOT ({_IN_WINDOW})", (_row_name(scope), *_window(now)))
        store.execute(_ADD, (_row_name(scope), int(now), now + MINUTE, 1, tokens))
    owners = tuple(_row_name(scope) for scope in rated if scope.limits.tokens_per_minute)
    return Taken(owners, int(now), tokens) if owners else None


def check(scopes: Iterable[Scope], tokens: int, now: float) -> None:
    """Raise GatewayError if a limit has no room for one more request with this prompt. It only reads."""
    if refusals := [refusal for scope in scopes for refusal in _refusals(scope, tokens, now)]:
        raise max(refusals, key=lambda refusal: refusal.retry_after or 0)


def correct(taken: Taken, usage: Usage) -> None:
    """Replace a request's estimated prompt with the true one, and count its output from now."""
    now = time.time()
    for owner in taken.owners:
        store.execute(
            "UPDATE rates SET tokens = tokens + ? WHERE owner = ? AND second = ?",
            (usage.prompt - taken.tokens, owner, taken.second),
        )
        if usage.output:
            store.execute(_ADD, (owner, int(now), now + MINUTE, 0, usage.output))


def owner_of(scope: Scope) -> Message:
    """What a message calls the holder of a limit."""
    return term("key") if scope.kind == "key" else term("account")


def _rated(scopes: Iterable[Scope]) -> list[Scope]:
    return [scope for scope in scopes if scope.limits.requests_per_minute or scope.limits.tokens_per_minute]


def _window(now: float) -> tuple[float, float]:
    return now, now + MINUTE + tasks.CLOCK_SKEW


def _row_name(scope: Scope) -> str:
    return f"{scope.kind}:{scope.id}"


def _refusals(scope: Scope, tokens: int, now: float) -> list[GatewayError]:
    limits, refusals = scope.limits, []
    if limits.tokens_per_minute and tokens > limits.tokens_per_minute:
        raise GatewayError(
            400,
            Message(
                "This prompt has about {tokens:,} tokens, more than this {owner}'s limit of "
                "{most:,} tokens per minute. Send a shorter one.",
                code="prompt_above_rate_limit",
                tokens=tokens,
                owner=owner_of(scope),
                most=limits.tokens_per_minute,
            ),
            code="request_too_large",
        )
    recent = store.rows(_RECENT, (_row_name(scope), *_window(now)))
    for column, what, most, total in (
        (1, term("requests"), limits.requests_per_minute, 1),
        (2, term("tokens"), limits.tokens_per_minute, tokens),
    ):
        # Going back in time, the second that takes the total over the limit is the one that must pass.
        for row in recent if most else ():
            total += row[column]
            if total > most:
                message = Message(
                    "This {owner} has reached its limit of {most:,} {what} per minute. Try again shortly.",
                    code="rate_limit_reached",
                    owner=owner_of(scope),
                    most=most,
                    what=what,
                )
                refusals.append(GatewayError(429, message, code="rate_limit_exceeded", retry_after=row[0] - now))
                break
    return refusals
