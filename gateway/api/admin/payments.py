"""Payment processors, orders and codes."""

from flask import Blueprint, Response

from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.admin.common import ID
from gateway.api.arguments import switch, text
from gateway.base.parsing import with_timestamps
from gateway.billing import money
from gateway.billing.payments import codes, orders, processors
from gateway.protocol import fields
from gateway.protocol.errors import invalid
from gateway.protocol.wire import Json
from gateway.services import codes as code_service
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import ADMIN_API

routes = Blueprint("payments", __name__)
_PAGING = {"offset": common.row_id, "limit": common.page_size}
_PROCESSOR_SETTINGS: dict[str, arguments.Reader] = {
    "key": text,
    **{name: arguments.parsed(processors.PARSERS[name]) for name in ("rate", "minimum", "maximum")},
    "callback_origin": text,
    "enabled": switch,
}


@routes.get("/payments")
def list_processors() -> Response:
    return common.listed(lambda: [processors.show(found) for found in processors.configured()])


@routes.get("/payments/<name>")
def show_processor(name: str) -> Response:
    return common.shown(lambda: processors.show(processors.find(name)))


@routes.patch("/payments/epay")
def set_epay() -> Response:
    given = arguments.body(
        {"url": text, "merchant": arguments.figure, "methods": _methods, "confirm": switch, **_PROCESSOR_SETTINGS}
    )
    return show_processor(payment_settings.set_epay(ADMIN_API, payment_settings.EpayChange(**given)).name)


@routes.patch("/payments/stripe")
def set_stripe() -> Response:
    given = arguments.body({"webhook_secret": text, "currency": text, "api_base": text, **_PROCESSOR_SETTINGS})
    return show_processor(payment_settings.set_stripe(ADMIN_API, payment_settings.StripeChange(**given)).name)


@routes.delete("/payments/<name>")
def remove_processor(name: str) -> Response:
    payment_settings.remove(ADMIN_API, name)
    return common.removed()


@routes.get("/orders")
def list_orders() -> Response:
    given = common.with_user_id(arguments.query({"user": text, "state": text, **_PAGING}))
    return common.paged(lambda **filters: with_timestamps(orders.listing(**filters)), **given)


@routes.post("/orders")
def add_order() -> Response:
    given = arguments.body(
        {"user": text, "amount": arguments.dollars, "via": text, "method": text}, "user", "amount", "via"
    )
    return show_order(order_service.start(ADMIN_API, **common.with_user_id(given), by_operator=True).id, 201)


@routes.get("/orders/<order_id>")
def show_order(order_id: str, status: int = 200) -> Response:
    return common.shown(lambda: with_timestamps(orders.show(orders.find(order_id))), status)


@routes.post("/orders/<order_id>/check")
def check_order(order_id: str) -> Response:
    return show_order(order_service.check(ADMIN_API, order_id).id)


@routes.post("/orders/<order_id>/mark-paid")
def mark_paid(order_id: str) -> Response:
    order_service.mark_paid(ADMIN_API, order_id, arguments.body({"note": text}).get("note", ""))
    return show_order(order_id)


@routes.post("/orders/<order_id>/refund")
def refund_order(order_id: str) -> Response:
    given = arguments.body({"amount": arguments.dollars, "note": text})
    order_service.refund(ADMIN_API, order_id, given.get("amount"), given.get("note", ""))
    return show_order(order_id)


@routes.get("/codes")
def list_codes() -> Response:
    given = arguments.query({"kind": text, "search": text, **_PAGING})
    return common.paged(lambda **filters: with_timestamps(codes.listing(**filters)), **given)


@routes.post("/codes")
def add_codes() -> Response:
    given = arguments.body({"kind": text, "note": text, **arguments.all_parsed(code_service.PARSERS)})
    return replies.json({"codes": code_service.add(ADMIN_API, **given)}, 201)


@routes.post("/codes/redeem")
def redeem_code() -> Response:
    given = common.with_user_id(arguments.body({"user": text, "code": text}, "user", "code"))
    amount = code_service.redeem(ADMIN_API, given["user_id"], given["code"], by_operator=True)
    return replies.json({"amount": money.show(amount)})


@routes.get(f"/codes/<{ID}:code_id>")
def show_code(code_id: int) -> Response:
    return common.shown(lambda: with_timestamps(codes.show(codes.find(str(code_id)))))


@routes.delete(f"/codes/<{ID}:code_id>")
def revoke_code(code_id: int) -> Response:
    code_service.revoke(ADMIN_API, str(code_id))
    return common.removed()


def _methods(given: Json, name: str) -> tuple[str, ...]:
    if not (listed := fields.strings(given, name)):
        raise invalid(name, "must list a payment method")
    return tuple(method for text in listed for method in processors.parse_methods(text))
