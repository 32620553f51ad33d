"""`gateway payment`, `order` and `code`."""

from typing import Any

import click

from gateway.accounts import login, users
from gateway.base import parsing
from gateway.base.parsing import with_timestamps
from gateway.billing import money
from gateway.billing.payments import codes, orders, processors, stripe_checkout
from gateway.billing.payments.processors import Processor
from gateway.cli import common
from gateway.cli.billing import AMOUNTS
from gateway.cli.common import Group
from gateway.services import codes as code_service
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import COMMAND_LINE

_terms = common.combine(
    click.option("--min", "minimum", metavar="DOLLARS", help="The smallest order."),
    click.option("--max", "maximum", metavar="DOLLARS", help="The largest order; 10,000 by default."),
    click.option("--callback-origin", metavar="URL", help="Where notices go, if not to GATEWAY_PUBLIC_URL."),
    click.option("--enable/--disable", "enabled", default=None, help="Whether it takes new orders."),
)
_limit = click.option("--limit", type=common.COUNT, default=50, show_default=True)


@click.group(cls=Group)
def payment() -> None:
    """Payment processors."""


@payment.group("set")
def set_payment() -> None:
    """Set up a processor, or change some of its settings."""


@set_payment.command("epay")
@click.option("--url", help="The EPay site.")
@click.option("--merchant", metavar="ID", help="Your pid there.")
@click.option("--key", help="The merchant key, for MD5 signatures.")
@click.option("--rate", metavar="YUAN_PER_DOLLAR", help="What a dollar of credit costs.")
@click.option("--methods", metavar="LIST", help="alipay,wxpay by default.")
@click.option("--confirm/--no-confirm", default=None, help="Query the order before believing a notice; on by default.")
@_terms
def set_epay(key: str | None, **given: Any) -> None:
    """Alipay and WeChat Pay through an EPay site."""
    values = parsing.given(given | {"key": key and common.secret(key)}, processors.PARSERS)
    processor = payment_settings.set_epay(COMMAND_LINE, payment_settings.EpayChange(**values))
    _tell_callback(processor)
    if not processor.confirm:
        common.warn("Notices are not confirmed, so anyone who learns the key can forge a payment.")


@set_payment.command("stripe")
@click.option("--key", help="A secret or restricted key.")
@click.option("--webhook-secret", help="The endpoint's signing secret.")
@click.option("--currency", help="usd by default.")
@click.option("--rate", metavar="PRICE_PER_DOLLAR", help="What a dollar of credit costs; 1 by default.")
@click.option("--api-base", metavar="URL", help="A stand-in for Stripe's API.")
@_terms
def set_stripe(key: str | None, webhook_secret: str | None, **given: Any) -> None:
    """Stripe Checkout."""
    given |= {"key": key and common.secret(key), "webhook_secret": webhook_secret and common.secret(webhook_secret)}
    change = payment_settings.StripeChange(**parsing.given(given, processors.PARSERS))
    processor = payment_settings.set_stripe(COMMAND_LINE, change)
    _tell_callback(processor)
    common.note(f"Give that endpoint these events in Stripe's dashboard: {', '.join(stripe_checkout.EVENTS)}.")
    if processor.merchant == "test":
        common.warn("This is a test key, so Stripe's test cards buy real credit. Change it before customers come.")
    if not processor.webhook_secret:
        common.warn("Without --webhook-secret, payments are found only by polling, and refunds go unnoticed.")


@payment.command("list")
@common.as_json
def list_payments(as_json: bool) -> None:
    """List the processors that are set up."""
    columns = ("name", "enabled", "merchant", "currency", "rate", "callback_url")
    common.print_rows([processors.show(found) for found in processors.configured()], as_json, columns)


@payment.command("show")
@click.argument("name")
@common.as_json
def show_payment(name: str, as_json: bool) -> None:
    """Show a processor's settings, without its secrets."""
    common.print_record(processors.show(processors.find(name)), as_json)


@payment.command("remove")
@click.argument("name")
def remove_payment(name: str) -> None:
    """Forget a processor. Its callback stops working; `set --disable` only stops new orders."""
    payment_settings.remove(COMMAND_LINE, name)


@click.group(cls=Group)
def order() -> None:
    """Purchases of credit. An ORDER is its id, or the processor's number for it."""


@order.command("add", context_settings=AMOUNTS)
@click.argument("user_name", metavar="USER")
@click.argument("dollars")
@click.option("--via", required=True, metavar="epay|stripe")
@click.option("--method", metavar="alipay|wxpay", help="For EPay; the first of its methods by default.")
def add_order(user_name: str, dollars: str, via: str, method: str | None) -> None:
    """Print the link at which to pay."""
    made = order_service.start(
        COMMAND_LINE, users.find(user_name).id, money.parse(dollars), via, method, by_operator=True
    )
    common.note(f"Order {made.id}: {processors.show_price(made.price)} {made.currency.upper()}.")
    click.echo(made.link)


@order.command("list")
@click.argument("user_name", metavar="[USER]", required=False)
@click.option("--state", metavar="|".join(orders.STATES))
@_limit
@common.as_json
def list_orders(user_name: str | None, state: str | None, limit: int, as_json: bool) -> None:
    """List orders, newest first."""
    found = orders.listing(users.find(user_name).id if user_name else None, state, limit)
    columns = ("id", "created_at", "user", "state", "amount", "reversed", "price", "currency", "via")
    common.print_rows(with_timestamps(found), as_json, columns)


@order.command("show")
@click.argument("order_id", metavar="ORDER")
@common.as_json
def show_order(order_id: str, as_json: bool) -> None:
    """Show an order and all that has happened to it."""
    common.print_record(with_timestamps(orders.show(orders.find(order_id))), as_json)


@order.command("check")
@click.argument("order_id", metavar="ORDER")
@common.as_json
def check_order(order_id: str, as_json: bool) -> None:
    """Ask the processor now, and credit the order if it is paid."""
    common.print_record(with_timestamps(orders.show(order_service.check(COMMAND_LINE, order_id))), as_json)


@order.command("mark-paid")
@click.argument("order_id", metavar="ORDER")
@click.option("--note", default="", help="How you know.")
def mark_paid(order_id: str, note: str) -> None:
    """Credit an order whose money you have seen arrive. A later notice adds nothing."""
    credited = order_service.mark_paid(COMMAND_LINE, order_id, note)
    common.note("Credited." if credited else "It was paid already; nothing was added.")


@order.command("refund", context_settings=AMOUNTS)
@click.argument("order_id", metavar="ORDER")
@click.argument("dollars", required=False)
@click.option("--note", default="")
def refund_order(order_id: str, dollars: str | None, note: str) -> None:
    """Take back an order's credit after you refunded it at EPay. This moves no money."""
    order_service.refund(COMMAND_LINE, order_id, None if dollars is None else money.parse(dollars), note)


@click.group(cls=Group)
def code() -> None:
    """Codes for credit and for invitations. A CODE is its id, or the code itself."""


@code.command("add", context_settings=AMOUNTS)
@click.argument("dollars", default="")
@click.option("--invitation", is_flag=True, help="For signing up. DOLLARS is then the opening credit, if any.")
@click.option("--count", metavar="NUMBER", help="How many to make; 1 by default.")
@click.option("--days", metavar="NUMBER", help="Until it expires; never by default.")
@click.option("--note", default="")
def add_code(dollars: str, invitation: bool, **given: Any) -> None:
    """Print new codes, one to a line. They cannot be shown again."""
    given |= {"amount": dollars, "kind": codes.INVITATION if invitation else codes.CREDIT}
    click.echo("\n".join(code_service.add(COMMAND_LINE, **parsing.given(given, code_service.PARSERS))))
    if invitation and login.sign_up_mode() == "closed":
        common.warn("Sign-up is closed, so invitations do not work before `gateway admin sign-up invitation`.")


@code.command("list")
@click.option("--kind", metavar="|".join(codes.KINDS))
@click.option("--search", default="", help="A code or its start, or part of its note or of its user's name.")
@_limit
@common.as_json
def list_codes(kind: str | None, search: str, limit: int, as_json: bool) -> None:
    """List codes, newest first."""
    common.print_rows(with_timestamps(codes.listing(kind, limit, search=search)), as_json)


@code.command("show")
@click.argument("reference", metavar="CODE")
@common.as_json
def show_code(reference: str, as_json: bool) -> None:
    """Show what a code is worth, and who used it."""
    common.print_record(with_timestamps(codes.show(codes.find(common.secret(reference)))), as_json)


@code.command("remove")
@click.argument("reference", metavar="CODE")
def remove_code(reference: str) -> None:
    """Revoke a code that has not been used."""
    code_service.revoke(COMMAND_LINE, common.secret(reference))


@code.command("redeem")
@click.argument("user_name", metavar="USER")
@click.argument("typed", metavar="CODE", nargs=-1, required=True)
def redeem_code(user_name: str, typed: tuple[str, ...]) -> None:
    """Spend a code on a user's behalf."""
    amount = code_service.redeem(
        COMMAND_LINE, users.find(user_name).id, common.secret(" ".join(typed)), by_operator=True
    )
    common.note(f"Added ${money.show(amount)}.")


def _tell_callback(processor: Processor) -> None:
    common.note(f"Notices go to {processor.callback_url}; `gateway doctor` checks that it leads here.")
    if not processors.is_public(processor.callback_url):
        common.warn("No processor can reach that address. Set GATEWAY_PUBLIC_URL, or --callback-origin.")


COMMANDS = (payment, order, code)
