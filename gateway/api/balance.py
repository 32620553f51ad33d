"""The routes on which chat apps ask for a balance, in the shapes of OpenAI, new-api, DeepSeek and OpenRouter."""

from collections.abc import Callable
from functools import partial

from flask import Blueprint, Response, request

from gateway.api import replies, request_parsing
from gateway.base import tasks
from gateway.billing.money import NANO
from gateway.protocol.wire import Json
from gateway.usage import key_balance
from gateway.usage.key_balance import KeyBalance

routes = Blueprint("balance", __name__)
ROOTS = ("dashboard", "user", "key", "auth", "credits")  # under /v1, which an app may leave out or double
_NO_LIMIT = 100_000_000 * NANO  # the figure that apps take for an unlimited key
_NANO_PER_QUOTA = NANO // 500_000  # new-api's unit
_RESETS = {"daily_spend": "daily", "monthly_spend": "monthly"}


def _subscription(key: KeyBalance) -> Json:
    limits = dict.fromkeys(("soft_limit_usd", "hard_limit_usd", "system_hard_limit_usd"), _granted(key) / NANO)
    return {"object": "billing_subscription", "has_payment_method": True, **limits, "access_until": _ends(key)}


def _usage(key: KeyBalance) -> Json:
    """A key's spending in OpenAI's shape, in cents.

    It is for all time, whatever dates are asked for, since apps subtract it from the subscription's limit.
    """
    return {"object": "list", "total_usage": key.spent * 100 / NANO}


def _token_usage(key: KeyBalance) -> Json:
    used, available = key.spent // _NANO_PER_QUOTA, (key.left or 0) // _NANO_PER_QUOTA
    data = {
        "object": "token_usage",
        "name": key.name,
        "total_granted": used + available,
        "total_used": used,
        "total_available": available,
        "unlimited_quota": key.left is None,
        "model_limits": dict.fromkeys(key.models or (), True),
        "model_limits_enabled": key.models is not None,
        "expires_at": _ends(key),
    }
    return {"code": True, "message": "ok", "data": data}


def _user_balance(key: KeyBalance) -> Json:
    left = _NO_LIMIT if key.left is None else key.left
    shown = "{}.{:02}".format(*divmod(left * 100 // NANO, 100))
    info = {"currency": "USD", "total_balance": shown, "granted_balance": "0.00", "topped_up_balance": shown}
    return {"is_available": left > 0, "balance_infos": [info]}


def _key(key: KeyBalance) -> Json:
    spent = {"": key.spent, "_daily": key.spent_today, "_weekly": key.spent_this_week, "_monthly": key.spent_this_month}
    data: Json = {"label": key.name, "limit": None, "limit_remaining": None, "limit_reset": None, "is_free_tier": False}
    if limit := key.spend_limit:
        data |= {"limit": limit.cap / NANO, "limit_remaining": limit.left / NANO}
        data["limit_reset"] = _RESETS.get(limit.name)
    for period, amount in spent.items():
        data |= {f"usage{period}": amount / NANO, f"byok_usage{period}": 0}
    return {"data": data | {"include_byok_in_limit": False}}


def _credits(key: KeyBalance) -> Json:
    return {"data": {"total_credits": _granted(key) / NANO, "total_usage": key.spent / NANO}}


def _granted(key: KeyBalance) -> int:
    """The figure from which an app subtracts the usage to get what is left."""
    return _NO_LIMIT if key.left is None else key.left + key.spent


def _ends(key: KeyBalance) -> int:
    return int(key.expires_at or 0)


def _answer(shape: Callable[[KeyBalance], Json]) -> Response:
    # That shape has fields for the expiry and the cap, so a key that is past either may ask for it.
    caller = request_parsing.authenticate(request, may_have_run_out=shape is _token_usage)[0]
    response = replies.json(shape(tasks.offload(partial(key_balance.read, caller))))
    response.headers["Cache-Control"] = "no-store"
    return response


for _shape, _paths in {
    _subscription: ("/v1/dashboard/billing/subscription",),
    _usage: ("/v1/dashboard/billing/usage",),
    _token_usage: ("/api/usage/token",),
    _user_balance: ("/v1/user/balance",),
    _key: ("/api/v1/key", "/api/v1/auth/key", "/v1/key", "/v1/auth/key"),
    _credits: ("/api/v1/credits", "/v1/credits"),
}.items():
    for _path in _paths:
        routes.add_url_rule(_path, _path, partial(_answer, _shape))
