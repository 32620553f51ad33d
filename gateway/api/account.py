"""What a key can learn about its own account."""

from flask import Blueprint, Response, request

from gateway.api import arguments, replies, request_parsing
from gateway.api.arguments import text
from gateway.base import tasks
from gateway.billing import money
from gateway.billing.plans import reports as plan_reports
from gateway.usage import reports, rollups

routes = Blueprint("account", __name__)
_OF_ACCOUNT = ("balance", "held", "unlimited", "limits", "spent")
_OF_KEY = ("id", "name", "hint", "group", "addresses", "limits", "spent", "capture_until")


@routes.get("/v1/account")
def account() -> Response:
    """The balance and limits, with this key's usage alone, since one account's keys may be in different hands."""
    caller = request_parsing.caller(request)
    given = arguments.with_period(arguments.query({"by": arguments.names, "since": text, "until": text, "key": text}))

    def read() -> Response:
        user, key = reports.accounts(caller.user_id)[0], reports.api_keys(key_id=caller.key_id)[0]
        which = (given.get("by", ["model"]), caller.user_id, given["since"], given["until"])
        return replies.json(
            {
                "user": user["name"],
                **{name: user.get(name) for name in _OF_ACCOUNT},
                "multiplier": money.show_factor(caller.multiplier),
                "groups": [
                    {"name": group.name, "multiplier": money.show_factor(group.multiplier)}
                    for group in caller.groups
                    if group.name
                ],
                "plans": plan_reports.subscriptions(caller.user_id, current=True),
                "key": {name: key.get(name) for name in _OF_KEY},
                "usage": rollups.totals(*which, key_id=caller.key_id, for_customer=True),
            }
        )

    response = tasks.offload(read)
    response.headers["Cache-Control"] = "no-store"
    return response
