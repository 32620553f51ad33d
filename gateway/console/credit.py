"""A customer's top-up, orders and statement."""

from functools import partial

from flask import Blueprint, Response, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.billing import money
from gateway.billing.payments import checkout, orders, processors
from gateway.console import display, downloads, pages
from gateway.console.pages import action, field
from gateway.services import codes as code_service
from gateway.services import orders as order_service
from gateway.usage import reports

routes = Blueprint("credit", __name__)
_STATEMENT_COLUMNS = ("created_at", "id", "kind", "amount", "model", "request_id", "note", "reference")


@routes.get("/top-up")
def index() -> str:
    return pages.render(
        "top_up.html",
        account=reports.accounts(g.user.id)[0],
        processors=[processors.show(processor) for processor in checkout.offered()],
        orders=pages.paged(partial(orders.listing, g.user.id, None)),
        ledger=statement(g.user.id),
    )


@action(routes, "/top-up/order", index)
def start_order() -> ResponseReturnValue:
    via, _colon, method = field("via").partition(":")
    made = order_service.start(pages.actor(), g.user.id, money.parse(field("amount")), via, method)
    # The policy on forms forbids a redirect to another site, so the order's page has the processor's link.
    return pages.go(".order", order_id=made.id)


@action(routes, "/top-up/code", index)
def redeem() -> None:
    amount = code_service.redeem(pages.actor(), g.user.id, field("code"))
    flash(_("%(amount)s was added to your balance.", amount=display.dollars(amount)))


@routes.get("/statement.csv")
def export() -> Response:
    return statement_file(g.user.id)


@routes.get("/orders/<order_id>")
def order(order_id: str) -> str:
    found = orders.find(order_id, g.user.id)
    bought = orders.subscription_of(found)
    return pages.render("order.html", order=orders.show(found), bought=bought, can_ask=checkout.can_ask(found))


@action(routes, "/orders/<order_id>/check", order)
def check_order(order_id: str) -> None:
    found = orders.find(order_id, g.user.id)
    answered = checkout.can_ask(found) and checkout.ask_for_customer(found)
    if orders.find(order_id).state == orders.PAID:
        return  # the page says so
    if answered:
        flash(_("The processor has not confirmed a payment for this order."), "warn")
    else:
        flash(_("The processor could not be asked just now. Try again in a minute."), "warn")


def statement(user_id: int) -> pages.Page:
    before, charges = pages.number_argument("before"), bool(pages.argument("charges"))
    return pages.by_id(partial(reports.entries, user_id, before=before, charges=charges, for_customer=not g.operating))


def statement_file(user_id: int) -> Response:
    """Every entry, so that the amounts add up to the balance."""
    return downloads.csv_file("statement", _STATEMENT_COLUMNS, partial(reports.entries, user_id))
