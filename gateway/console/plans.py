"""A customer's plans: what is left in each window, and buying another."""

import re
import time

from babel.units import format_unit
from flask import Blueprint, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.billing.payments import checkout
from gateway.billing.plans import reports
from gateway.console import edits, labels, language, pages
from gateway.console.pages import action, field
from gateway.services import plans as service
from models import Plan

routes = Blueprint("plans", __name__)
_BALANCE = "balance"
_UNITS = {"d": "duration-day", "h": "duration-hour", "min": "duration-minute", "s": "duration-second"}


@routes.app_template_global()
def shows_plans() -> bool:
    """Whether this customer has a plan or could buy one."""
    return g.user.plans_until > time.time() or (not g.user.unlimited and any(map(reports.is_on_sale, Plan.select())))


@routes.app_template_filter()
def window_length(window: str) -> str:
    """A window such as `5h`, in words."""
    count, unit = re.split(r"(?<=\d)(?=\D)", window)
    return format_unit(int(count), _UNITS[unit], locale=language.chosen())


@routes.get("/plans")
def index() -> str:
    by_processor = [
        (f"{processor.name}:{method}", labels.word(method or processor.name))
        for processor in checkout.offered()
        for method in processor.methods or ("",)
    ]
    return pages.render(
        "plans.html",
        held=reports.subscriptions(g.user.id, current=True),
        offered=[] if g.user.unlimited else reports.plans(for_customer=True),
        ways=[(_BALANCE, _("My balance")), *by_processor],
    )


@action(routes, "/plans/<id:plan_id>/buy", index)
def buy(plan_id: int) -> ResponseReturnValue | None:
    sale = pages.actor(), g.user.name, pages.row(Plan, Plan.id == plan_id).folded
    after, seen = service.parse_start(field("start") or "now"), field("fingerprint")
    via, _colon, method = field("via").partition(":")
    if via != _BALANCE:
        return pages.go("credit.order", order_id=service.order(*sale, via, method, after, seen).id)
    service.buy(*sale, after, seen=seen)
    flash(_("The plan is yours."))
    return None


@action(routes, "/plans/overflow", index)
def set_overflow() -> None:
    if (allowed := edits.switch("overflow")) is not None:
        service.set_overflow(pages.actor(), g.user.name, allowed)
    flash(_("Saved."))
