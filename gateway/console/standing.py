"""Whether an account or a key can make calls now, and if not, why. Its switch alone does not tell."""

import time
from decimal import Decimal

from gateway.base import parsing
from gateway.base.messages import Message
from gateway.billing import money
from gateway.billing.limits import LimitsRow
from gateway.billing.plans import allowances
from gateway.usage import reports
from gateway.usage.report_rows import AccountRow, KeyRow, RequestRow

_SPENT = {"daily_spend": "today", "monthly_spend": "this_month", "total_spend": "total"}
_LATELY_SECONDS = 3600


def account_state(account: AccountRow) -> str:
    """One of disabled, expired, no_credit, at_limit and enabled."""
    if not account["enabled"]:
        return "disabled"
    if (expires := account["limits"].get("expires")) and parsing.moment(str(expires)) <= time.time():
        return "expired"
    needed = _needed(account["id"])
    if not account["unlimited"] and _is_short(Decimal(account["balance"]) + _allowed(account["id"]), needed):
        return "no_credit"
    return "at_limit" if _is_at_limit(account, needed) else "enabled"


def key_states(keys: list[KeyRow]) -> dict[int, str]:
    """Each key's own state if that stops it, else its account's with `account_` before it, else enabled."""
    owners = {key["user_id"] for key in keys}
    accounts = {user_id: account_state(reports.accounts(user_id)[0]) for user_id in owners}
    return {key["id"]: _key_state(key, accounts[key["user_id"]]) for key in keys}


def recent_refusal(user_id: int) -> RequestRow | None:
    """The account's last request, if an allowance, or a limit on its rate or its models, has just refused it."""
    for last in reports.requests(user_id, 1, since=time.time() - _LATELY_SECONDS, for_customer=True):
        if last["outcome"] == "refused" and last["status"] in (402, 403, 429):
            return last
    return None


def _key_state(key: KeyRow, account: str) -> str:
    if key["state"] != "enabled":
        return key["state"]
    if key["limits"].keys() & _SPENT.keys() and _is_at_limit(key, _needed(key["user_id"], key["id"])):
        return "at_limit"
    return "enabled" if account == "enabled" else f"account_{account}"


def _is_at_limit(row: LimitsRow, needed: Decimal) -> bool:
    caps = {name: Decimal(str(row["limits"][name])) for name in _SPENT if name in row["limits"]}
    return any(_is_short(cap - Decimal(row["spent"][_SPENT[name]]), needed) for name, cap in caps.items())


def _allowed(user_id: int) -> Decimal:
    """What an account's plans would pay now."""
    return Decimal(money.show(sum(plan.left for plan in allowances.running(user_id, time.time()))))


def _is_short(left: Decimal, needed: Decimal) -> bool:
    return left <= 0 or left < needed


def _needed(user_id: int, key_id: int | None = None) -> Decimal:
    """What the last request needed, if it was refused for money. Refusals begin before the last cent is spent."""
    errors = [last["error"] for last in reports.requests(user_id, 1, key_id=key_id)]
    return Decimal(next((error.params.get("needed", 0) for error in errors if isinstance(error, Message)), 0))
