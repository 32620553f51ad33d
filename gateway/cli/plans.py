"""`gateway plan`."""

from collections.abc import Callable
from typing import Any

import click

from gateway.accounts import users
from gateway.base import parsing
from gateway.billing import money
from gateway.billing.plans import reports, subscriptions, terms
from gateway.cli import common
from gateway.cli.billing import AMOUNTS
from gateway.cli.common import Group
from gateway.services import plans as service
from gateway.services.actors import COMMAND_LINE
from gateway.store import site_zone
from models import Subscription

_COLUMNS = ("id", "user", "plan", "state", "starts_at", "ends_at", "price", "refunded", "used")
_subscription = click.argument("subscription_id", metavar="SUBSCRIPTION", type=common.ROW_ID)
_sale = common.combine(
    click.argument("user"),
    click.argument("name"),
    click.option("--start", default="now", metavar="|".join(subscriptions.STARTS), help="Or after the current term."),
    click.option("--reference", help="Your own id for this sale. Giving it again changes nothing."),
)


def _terms(*, required: bool) -> Callable[[Any], Any]:
    return common.combine(
        click.argument("name"),
        click.option("--price", required=required, metavar="DOLLARS", help="A plan at 0 can only be granted."),
        click.option("--days", required=required, metavar="N", help="Its term."),
        click.option(
            "--allowance",
            "allowances",
            multiple=True,
            required=required,
            metavar="WINDOW=DOLLARS",
            help="Such as 5h=10 or 7d=100. May be repeated, and all apply at once.",
        ),
        click.option("--models", metavar="LIST", help="The models that it pays for; all by default, or with `none`."),
        click.option("--group", metavar="NAME", help="The group that its holder is in while it runs."),
        common.switch,
    )


@click.group(cls=Group)
def plan() -> None:
    """Plans: allowances for a term, at a price. A SUBSCRIPTION is an id from `plan holders`."""


@plan.command()
@_terms(required=True)
def add(name: str, **given: Any) -> None:
    """Offer a plan."""
    service.add(COMMAND_LINE, name, _change(given))


@plan.command("set")
@_terms(required=False)
@click.option("--rename", metavar="NAME")
def set_plan(name: str, **given: Any) -> None:
    """Change a plan for later sales. Subscriptions keep their terms."""
    service.update(COMMAND_LINE, name, _change(given))


@plan.command()
@click.argument("name")
def remove(name: str) -> None:
    """Stop offering a plan. Its subscriptions run to their end."""
    service.remove(COMMAND_LINE, name)


@plan.command("list")
@common.as_json
def list_plans(as_json: bool) -> None:
    """List plans, cheapest first."""
    common.print_rows(reports.plans(), as_json, ("name", "price", "days", "allowances", "models", "group", "on_sale"))


@plan.command()
@click.argument("name")
@common.as_json
def show(name: str, as_json: bool) -> None:
    """Show a plan."""
    common.print_record(reports.plans(terms.find(name).id)[0], as_json)


@plan.command()
@_sale
@common.as_json
def grant(user: str, name: str, start: str, reference: str | None, as_json: bool) -> None:
    """Give a user a plan for nothing."""
    _print(service.grant(COMMAND_LINE, user, name, service.parse_start(start), reference), as_json)


@plan.command()
@_sale
@common.as_json
def buy(user: str, name: str, start: str, reference: str | None, as_json: bool) -> None:
    """Buy a plan with a user's balance."""
    _print(service.buy(COMMAND_LINE, user, name, service.parse_start(start), reference), as_json)


@plan.command()
@click.argument("user")
@click.argument("name")
@click.option("--via", required=True, metavar="epay|stripe")
@click.option("--method", metavar="alipay|wxpay", help="For EPay.")
@click.option("--start", default="now", metavar="|".join(subscriptions.STARTS), help="Or after the current term.")
def order(user: str, name: str, via: str, method: str | None, start: str) -> None:
    """Print a link at which a user pays for a plan."""
    made = service.order(COMMAND_LINE, user, name, via, method, service.parse_start(start), by_operator=True)
    common.note(f"Order {made.id}")
    click.echo(made.link)


@plan.command()
@click.argument("user", required=False)
@click.option("--all", "ended", is_flag=True, help="With those that are over.")
@click.option("--limit", type=common.Count(least=1, most=10**9), default=1000, show_default=True)
@common.as_json
def holders(user: str | None, ended: bool, limit: int, as_json: bool) -> None:
    """List subscriptions, newest first, with what is left in each window."""
    rows = reports.subscriptions(users.find(user).id if user else None, limit, current=not ended)
    with_left = [{**row, "left": {window["window"]: window["left"] for window in row["windows"]}} for row in rows]
    common.print_rows(rows if as_json else with_left, as_json, (*_COLUMNS, "left"))


@plan.command(context_settings=AMOUNTS)
@_subscription
@click.argument("dollars", required=False)
@common.as_json
def refund(subscription_id: int, dollars: str | None, as_json: bool) -> None:
    """Return the price, or some of it, to the balance, and take back as large a share of the term."""
    _print(service.refund(COMMAND_LINE, subscription_id, None if dollars is None else money.parse(dollars)), as_json)


@plan.command()
@_subscription
def revoke(subscription_id: int) -> None:
    """End a subscription now, and return nothing."""
    service.revoke(COMMAND_LINE, subscription_id)


@plan.command()
@_subscription
def reset(subscription_id: int) -> None:
    """Make a subscription's allowances whole again. Their windows keep their times."""
    service.reset(COMMAND_LINE, subscription_id)


@plan.command()
@click.argument("user")
@click.argument("setting", type=click.Choice(("on", "off"), case_sensitive=False))
def overflow(user: str, setting: str) -> None:
    """Whether a user's balance pays once an allowance is spent. It is on at first."""
    service.set_overflow(COMMAND_LINE, user, setting == "on")


@plan.command()
@click.option("--since", metavar="YYYY-MM-DD", help="The first day on which they were bought or granted.")
@click.option("--until", metavar="YYYY-MM-DD", help="The last such day.")
@common.as_json
def report(since: str | None, until: str | None, as_json: bool) -> None:
    """Total each plan's income, use, upstream cost and margin."""
    common.print_rows(reports.sales(*parsing.period(since, until, site_zone.get())), as_json)


def _change(given: dict[str, Any]) -> service.PlanChange:
    return service.PlanChange(**parsing.given(given | {"allowances": given["allowances"] or None}, service.PARSERS))


def _print(subscription: Subscription, as_json: bool) -> None:
    common.print_record(reports.subscriptions(subscription_id=subscription.id)[0], as_json)


COMMANDS = (plan,)
