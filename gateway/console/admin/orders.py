"""Everyone's orders, and the answer to "I paid, where is it?"."""

from flask import Blueprint, flash
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.payments import checkout, orders
from gateway.console import pages
from gateway.console.pages import action, argument, field
from gateway.services import orders as order_service

routes = Blueprint("orders", __name__, url_prefix="/orders")


@routes.get("")
def index() -> ResponseReturnValue:
    if argument("search"):
        try:
            return pages.go(".show", order_id=orders.find(argument("search")).id)
        except InputError as error:
            pages.refuse(error)
    page = pages.paged(lambda limit, offset: orders.listing(pages.scope(), argument("state"), limit, offset))
    return pages.render("admin/orders.html", page=page, states=orders.STATES)


@routes.get("/<order_id>")
def show(order_id: str) -> str:
    order = orders.find(order_id)
    return pages.render(
        "admin/order.html", order=orders.show(order), user_id=order.user.id, can_ask=checkout.can_ask(order)
    )


@action(routes, "/<order_id>/check", show)
def check(order_id: str) -> None:
    if not checkout.can_ask(orders.find(order_id)):
        flash(_("The processor was not asked, since it has nothing more to tell of this order."), "warn")
    elif order_service.check(pages.actor(), order_id).state == orders.PAID:
        flash(_("The processor was asked, and the order is paid."))
    else:
        flash(_("The processor has not confirmed a payment for this order."), "warn")


@action(routes, "/<order_id>/mark-paid", show)
def mark_paid(order_id: str) -> None:
    if order_service.mark_paid(pages.actor(), order_id, field("note")):
        flash(_("The order is credited."))
    else:
        flash(_("The order had been credited already, so nothing was added."), "warn")


@action(routes, "/<order_id>/refund", show)
def refund(order_id: str) -> None:
    amount = money.parse(field("amount")) if field("amount").strip() else None
    order_service.refund(pages.actor(), order_id, amount, field("note"))
    flash(_("The credit is taken back."))
