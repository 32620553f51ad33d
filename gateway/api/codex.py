"""What Codex needs in a reply that other clients do not."""

import time
from collections.abc import Mapping

from gateway import store
from gateway.billing import money
from gateway.billing.plans import allowances, reports
from gateway.protocol.errors import GatewayError
from gateway.protocol.wire import Json


def is_caller(headers: Mapping[str, str]) -> bool:
    return "codex" in f"{headers.get('originator', '')} {headers.get('user-agent', '')}".lower()


def is_usage_limit(error: GatewayError) -> bool:
    """Whether a limit or an allowance is spent. On a 402, Codex would sleep until it resets, or else try five times."""
    return error.status == 402 and bool(error.retry_after or getattr(error.message, "code", "") == "allowance_spent")


def limit_reached(error: GatewayError) -> tuple[Json, dict[str, str]]:
    """The body and headers of the one 429 on which Codex stops and shows when a limit resets."""
    reset = {"resets_at": int(time.time()) + error.retry_after} if error.retry_after else {}
    body = {"type": "usage_limit_reached", "code": "usage_limit_reached", "message": error.message}
    # It shows this header in place of the message, and goes on with the sentence.
    shown = "".join(letter for letter in error.message if " " <= letter <= "~").removesuffix(".")
    return {"error": body | reset}, {"X-Codex-Promo-Message": shown, "X-Should-Retry": "false"}


def plan_headers(user_id: int, model: str) -> list[tuple[str, str]]:
    """The headers from which Codex draws its bars: the two shortest windows of the plan that pays next."""
    covering = allowances.paying_for(allowances.running(user_id, time.time()), model)
    if not covering:
        return []
    headers = {}
    paying = next((plan for plan in covering if plan.left), covering[0])
    for bar, window in zip(("primary", "secondary"), paying.windows, strict=False):
        headers[f"{bar}-used-percent"] = str(reports.used_percent(window))
        headers[f"{bar}-window-minutes"] = str(max(window.seconds // 60, 1))
        if window.resets_at:
            headers[f"{bar}-reset-at"] = str(round(window.resets_at))
    for (balance,) in store.rows(
        "SELECT balance FROM users WHERE id = ? AND plan_overflow AND balance > 0", (user_id,)
    ):
        headers |= {"credits-has-credits": "true", "credits-unlimited": "false", "credits-balance": money.show(balance)}
    return [(f"x-codex-{name}", value) for name, value in headers.items()]
