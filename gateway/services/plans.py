"""Offering plans, and buying, granting, refunding and ending subscriptions to them."""

import secrets
import time

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from gateway import store
from gateway.accounts import users
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import groups, limits, money
from gateway.billing.plans import allowances, reports, subscriptions, terms
from gateway.billing.plans.terms import Allowances, Terms
from gateway.services import actors, orders
from gateway.services.actors import Actor
from models import Order, Plan, Subscription, User

PARSERS: parsing.Parsers = {
    "price": terms.parse_price,
    "days": terms.parse_days,
    "allowances": terms.parse_allowances,
    "models": limits.parse_models,
    "group": parsing.optional,
}


class PlanChange(Struct, frozen=True, kw_only=True):
    rename: str | UnsetType = UNSET
    price: int | UnsetType = UNSET
    days: int | UnsetType = UNSET  # the term, in seconds once it is parsed
    allowances: Allowances | UnsetType = UNSET
    models: tuple[str, ...] | UnsetType | None = UNSET
    group: str | UnsetType | None = UNSET
    enabled: bool | UnsetType = UNSET


def parse_start(text: str) -> bool:
    """Whether a subscription starts after the current term."""
    return inputs.choice(text, subscriptions.STARTS, term("start")) == "after"


def add(actor: Actor, name: str, change: PlanChange) -> Plan:
    if UNSET in (change.price, change.days, change.allowances):
        raise InputError("A plan needs a price, a number of days and an allowance.", code="plan_incomplete")

    def job() -> Plan:
        plan = Plan(terms=Terms(name="", price=0, seconds=0, allowances=()).stored())
        _save(plan, replace(change, rename=name))
        actors.record(actor, "plan add", terms.load(plan.terms).name, _settings(plan) | {"rename": None})
        return plan

    return store.write(job)


def update(actor: Actor, name: str, change: PlanChange) -> Plan:
    """Change a plan. Subscriptions and open orders keep the terms on which they were made."""

    def job() -> Plan:
        plan = terms.find(name)
        before = _settings(plan)
        _save(plan, change)
        actors.record(actor, "plan set", str(before["rename"]), actors.differences(before, _settings(plan)))
        return plan

    return store.write(job)


def remove(actor: Actor, name: str) -> None:
    """Remove a plan. Its subscriptions run to their end."""

    def job() -> None:
        plan = terms.find(name)
        plan.delete_instance()
        actors.record(actor, "plan remove", terms.load(plan.terms).name)

    store.write(job)


def grant(actor: Actor, user_name: str, name: str, after: bool = False, reference: str | None = None) -> Subscription:
    """Give an account a plan for nothing. A call that repeats a reference changes nothing."""
    return store.write(lambda: _start(actor, users.find(user_name), terms.find(name), after, reference, paid=False))


def buy(
    actor: Actor, user_name: str, name: str, after: bool = False, reference: str | None = None, seen: str | None = None
) -> Subscription:
    """Buy a plan with the balance. `seen` is the `fingerprint` of the plan that the buyer was shown."""
    return store.write(lambda: _start(actor, users.find(user_name), _on_sale(name, seen), after, reference, paid=True))


def order(
    actor: Actor,
    user_name: str,
    name: str,
    via: str,
    method: str | None = None,
    after: bool = False,
    seen: str | None = None,
    *,
    by_operator: bool = False,
) -> Order:
    """Make an order that starts a plan once it is paid. The payer goes to its `link`."""
    user, plan = users.find(user_name), _on_sale(name, seen)
    _check_can_hold(user)
    price, purchase = terms.load(plan.terms).price, subscriptions.purchase_of(plan, after)
    return orders.start(actor, user.id, price, via, method, by_operator=by_operator, purchase=purchase)


def refund(actor: Actor, subscription_id: int, amount: int | None = None) -> Subscription:
    """Return the price, or some of it, to the balance, and take back as large a share of the term."""

    def job() -> Subscription:
        subscription = subscriptions.find(subscription_id)
        returned = subscriptions.check_refundable(subscription, amount)
        subscriptions.refund(subscription, returned)
        _record(actor, "plan refund", subscription, amount=money.show(returned))
        return subscription

    return store.write(job)


def revoke(actor: Actor, subscription_id: int) -> Subscription:
    def job() -> Subscription:
        subscription = subscriptions.find(subscription_id)
        if subscription.ends_at <= max(time.time(), subscription.starts_at):
            raise InputError("That subscription has ended already.", code="subscription_ended")
        subscriptions.revoke(subscription)
        _record(actor, "plan revoke", subscription)
        return subscription

    return store.write(job)


def reset(actor: Actor, subscription_id: int) -> Subscription:
    """Fill a subscription's allowances again. Their windows keep their times."""

    def job() -> Subscription:
        subscription, now = subscriptions.find(subscription_id), time.time()
        if not any(plan.id == subscription.id for plan in allowances.running(subscription.user_id, now)):
            raise InputError("That subscription is not running.", code="subscription_not_running")
        allowances.refill(subscription.id)
        _record(actor, "plan reset", subscription)
        return subscription

    return store.write(job)


def set_overflow(actor: Actor, user_name: str, allowed: bool) -> User:
    """Whether the balance pays for a plan's models once its allowance is spent."""

    def job() -> User:
        user = users.find(user_name)
        change = actors.differences({"overflow": user.plan_overflow}, {"overflow": allowed})
        user.plan_overflow = allowed
        user.save()
        actors.record(actor, "plan overflow", user.name, change)
        return user

    return store.write(job)


def _start(actor: Actor, user: User, plan: Plan, after: bool, reference: str | None, *, paid: bool) -> Subscription:
    given = secrets.token_hex(12) if reference is None else inputs.name(reference, term("reference"))
    name = f"{'bought' if paid else 'granted'}:{user.id}:{given}"
    if earlier := subscriptions.with_reference(name):
        if earlier.plan_id != plan.id:
            raise InputError("That reference was already used for another plan.", code="plan_reference_used")
        return earlier
    _check_can_hold(user)
    price = terms.load(plan.terms).price
    if paid and (free := allowances.free_balance(user.id, time.time())) < price:
        raise InputError(
            "The plan costs ${price}, and ${free} of the balance is free. Add credit first.",
            code="plan_above_balance",
            price=money.show(price),
            free=money.show(max(free, 0)),
        )
    subscription = subscriptions.start(user.id, subscriptions.purchase_of(plan, after), name, paid=paid)
    _record(actor, "plan buy" if paid else "plan grant", subscription, starts=subscriptions.STARTS[after])
    return subscription


def _check_can_hold(user: User) -> None:
    if user.unlimited:
        raise InputError("{name} is unlimited, and has no use for a plan.", code="plan_for_unlimited", name=user.name)
    subscriptions.check_room(user.id)


def _on_sale(name: str, seen: str | None) -> Plan:
    plan = terms.find(name)
    if not reports.is_on_sale(plan):
        raise InputError("That plan is not on sale.", code="plan_not_on_sale", hint="It can still be granted.")
    if seen not in (None, terms.fingerprint(plan)):
        raise InputError("That plan has changed since you saw it. Nothing was bought.", code="plan_changed")
    return plan


def _save(plan: Plan, change: PlanChange) -> None:
    given = {name: value for name, value in asdict(change).items() if value is not UNSET}
    if "rename" in given:
        name = given["name"] = inputs.name(given.pop("rename"))
        if inputs.fold(name) != plan.folded and Plan.named(name):
            raise InputError("A plan named {name!r} already exists.", code="plan_exists", name=name)
        plan.folded = inputs.fold(name)
    if "group" in given:
        plan.group = groups.find(group) if (group := given.pop("group")) else None
    if "days" in given:
        given["seconds"] = given.pop("days")
    plan.enabled = given.pop("enabled", plan.enabled)
    plan.terms = replace(terms.load(plan.terms), **given).stored()
    plan.save()


def _settings(plan: Plan) -> dict[str, object]:
    [row] = reports.plans(plan.id)
    return {
        "rename": row["name"],
        "price": row["price"],
        "days": row["days"],
        "allowances": " ".join(f"{window}={amount}" for window, amount in row["allowances"].items()),
        "models": ",".join(row["models"] or ()),
        "group": row["group"],
        "enabled": plan.enabled,
    }


def _record(actor: Actor, action: str, subscription: Subscription, **details: object) -> None:
    about = {"plan": terms.load(subscription.terms).name, "subscription": subscription.id}
    actors.record(actor, action, subscription.user.name, about | details)
