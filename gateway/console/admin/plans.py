"""The plans on offer, their sales, and the subscriptions to them."""

from flask import Blueprint, flash
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.base import parsing
from gateway.billing import groups, money
from gateway.billing.plans import reports, subscriptions
from gateway.console import edits, pages
from gateway.console.pages import action, field
from gateway.services import plans as service
from models import Plan

routes = Blueprint("plans", __name__, url_prefix="/plans")


@routes.get("")
def index() -> str:
    held = pages.by_id(
        lambda limit: reports.subscriptions(pages.scope(), limit, before=pages.number_argument("before"))
    )
    return pages.render("admin/plans.html", plans=reports.plans(), sales=reports.sales(), page=held, groups=_groups())


@routes.get("/<id:plan_id>")
def show(plan_id: int) -> str:
    [plan] = reports.plans(_plan(plan_id).id)
    return pages.render("admin/plan.html", plan=plan, groups=_groups())


@action(routes, "/new", index)
def add() -> None:
    given = parsing.given({name: field(name) for name in service.PARSERS}, service.PARSERS)
    service.add(pages.actor(), field("rename"), service.PlanChange(**given))
    flash(_("Added."))


@action(routes, "/<id:plan_id>/set", show)
def update(plan_id: int) -> None:
    given = edits.changed("rename", *service.PARSERS, switches=("enabled",), parsers=service.PARSERS)
    service.update(pages.actor(), _plan(plan_id).folded, service.PlanChange(**given))
    flash(_("Saved."))


@action(routes, "/<id:plan_id>/grant", show)
def grant(plan_id: int) -> ResponseReturnValue:
    sale = pages.actor(), field("user"), _plan(plan_id).folded, service.parse_start(field("start"))
    made = service.buy(*sale, seen=field("fingerprint")) if field("paid") else service.grant(*sale)
    flash(_("Added."))
    return pages.go(".index", user=made.user.name)


@action(routes, "/<id:plan_id>/remove", show)
def remove(plan_id: int) -> ResponseReturnValue:
    service.remove(pages.actor(), _plan(plan_id).folded)
    flash(_("Removed."))
    return pages.go(".index")


@routes.get("/subscriptions/<id:subscription_id>")
def subscription(subscription_id: int) -> str:
    holder = subscriptions.find(subscription_id).user
    [held] = reports.subscriptions(subscription_id=subscription_id)
    return pages.render("admin/subscription.html", held=held, holder=holder)


@action(routes, "/subscriptions/<id:subscription_id>/refund", subscription)
def refund(subscription_id: int) -> None:
    service.refund(pages.actor(), subscription_id, **pages.fields("amount", parsers={"amount": money.parse}))
    flash(_("Saved."))


@action(routes, "/subscriptions/<id:subscription_id>/revoke", subscription)
def revoke(subscription_id: int) -> None:
    service.revoke(pages.actor(), subscription_id)
    flash(_("Saved."))


@action(routes, "/subscriptions/<id:subscription_id>/reset", subscription)
def reset(subscription_id: int) -> None:
    service.reset(pages.actor(), subscription_id)
    flash(_("Saved."))


@action(routes, "/subscriptions/<id:subscription_id>/overflow", subscription)
def set_overflow(subscription_id: int) -> None:
    if (allowed := edits.switch("overflow")) is not None:
        service.set_overflow(pages.actor(), subscriptions.find(subscription_id).user.name, allowed)
    flash(_("Saved."))


def _plan(plan_id: int) -> Plan:
    return pages.row(Plan, Plan.id == plan_id)


def _groups() -> list[tuple[str, str]]:
    return [("", _("The holder's own")), *((group["name"], group["name"]) for group in groups.listed())]
