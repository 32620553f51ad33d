"""Plans, and subscriptions to them."""

from flask import Blueprint, Response, request

from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.arguments import figure, switch, text
from gateway.base import parsing
from gateway.billing.payments import orders
from gateway.billing.plans import reports, subscriptions, terms
from gateway.protocol import fields
from gateway.protocol.wire import Json
from gateway.services import plans as service
from gateway.services.actors import ADMIN_API
from models import Plan, Subscription

routes = Blueprint("plans", __name__)
_SUBSCRIPTION = f"/subscriptions/<{common.ID}:subscription_id>"
_SALE = {"user": text, "plan": text, "start": arguments.parsed(service.parse_start)}


def _allowances(given: Json, name: str) -> terms.Allowances:
    by_window = fields.need(given, name, dict)
    return terms.parse_allowances(f"{window}={figure(by_window, window)}" for window in by_window)


_TERMS = arguments.all_parsed(service.PARSERS) | {
    "allowances": _allowances,
    "models": arguments.models,
    "enabled": switch,
}


@routes.get("/plans")
def list_plans() -> Response:
    return common.listed(reports.plans)


@routes.post("/plans")
def add_plan() -> Response:
    given = arguments.body({"name": text, **_TERMS}, "name", "price", "days", "allowances")
    return _plan(service.add(ADMIN_API, given.pop("name"), service.PlanChange(**given)), 201)


@routes.route("/plans/<path:name>", methods=["GET", "PATCH", "DELETE"])
def one_plan(name: str) -> Response:
    if request.method == "DELETE":
        service.remove(ADMIN_API, name)
        return common.removed()
    if request.method == "PATCH":
        return _plan(service.update(ADMIN_API, name, service.PlanChange(**arguments.body({"rename": text, **_TERMS}))))
    return _plan(terms.find(name))


@routes.get("/plan-sales")
def sales() -> Response:
    given = arguments.with_period(arguments.query({"since": text, "until": text}))
    return common.listed(lambda: reports.sales(**given))


@routes.post("/plan-orders")
def order() -> Response:
    given = arguments.body({**_SALE, "via": text, "method": text}, "user", "plan", "via")
    sale = (given["user"], given["plan"], given["via"], given.get("method"), given.get("start", False))
    return replies.json(parsing.with_timestamps(orders.show(service.order(ADMIN_API, *sale, by_operator=True))), 201)


@routes.post("/plan-overflow")
def set_overflow() -> Response:
    given = arguments.body({"user": text, "overflow": switch}, "user", "overflow")
    user = service.set_overflow(ADMIN_API, given["user"], given["overflow"])
    return replies.json({"user": user.name, "overflow": user.plan_overflow})


@routes.get("/subscriptions")
def list_subscriptions() -> Response:
    given = arguments.query({"user": text, "before": common.row_id, "limit": common.page_size})
    return common.paged(reports.subscriptions, **common.with_user_id(given))


@routes.post("/subscriptions")
def add_subscription() -> Response:
    given = arguments.body({**_SALE, "paid": switch, "reference": figure}, "user", "plan")
    sale = (given["user"], given["plan"], given.get("start", False), given.get("reference"))
    return _subscription(service.buy(ADMIN_API, *sale) if given.get("paid") else service.grant(ADMIN_API, *sale), 201)


@routes.get(_SUBSCRIPTION)
def show_subscription(subscription_id: int) -> Response:
    return _subscription(subscriptions.find(subscription_id))


@routes.post(f"{_SUBSCRIPTION}/refund")
def refund(subscription_id: int) -> Response:
    return _subscription(service.refund(ADMIN_API, subscription_id, **arguments.body({"amount": arguments.dollars})))


@routes.post(f"{_SUBSCRIPTION}/revoke")
def revoke(subscription_id: int) -> Response:
    return _subscription(service.revoke(ADMIN_API, subscription_id))


@routes.post(f"{_SUBSCRIPTION}/reset")
def reset(subscription_id: int) -> Response:
    return _subscription(service.reset(ADMIN_API, subscription_id))


def _plan(plan: Plan, status: int = 200) -> Response:
    return common.shown(lambda: reports.plans(plan.id)[0], status)


def _subscription(subscription: Subscription, status: int = 200) -> Response:
    return common.shown(lambda: reports.subscriptions(subscription_id=subscription.id)[0], status)
