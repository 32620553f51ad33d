"""A plan that an account has for a term. Call the functions that change one inside a write."""

import time

from msgspec import Struct
from peewee import ModelSelect, fn

from gateway.base.errors import InputError, NotFoundError
from gateway.billing import ledger, money
from gateway.billing.plans import terms
from models import Group, Plan, Subscription, User

STARTS = ("now", "after")
MAX_OPEN = 24  # running or waiting, for one account. Each of its requests reads the running ones


class Purchase(Struct, frozen=True):
    """A plan as it was when it was chosen, and whether it starts after the current term."""

    plan_id: int
    group_id: int | None
    terms: str
    after: bool = False


def purchase_of(plan: Plan, after: bool) -> Purchase:
    return Purchase(plan.id, plan.group_id, plan.terms, after)


def find(subscription_id: int) -> Subscription:
    found = Subscription.get_or_none(Subscription.id == subscription_id)
    if found is None:
        raise NotFoundError(
            "There is no such subscription.", code="subscription_not_found", hint="`gateway plan holders` lists them."
        )
    return found


def with_reference(reference: str) -> Subscription | None:
    return Subscription.get_or_none(Subscription.reference == reference)


def uses_group(group: Group) -> bool:
    """Whether a plan, or a subscription that is not over, puts accounts in a group."""
    unended = Subscription.select().where(Subscription.group == group, Subscription.ends_at > time.time())
    return Plan.select().where(Plan.group == group).exists() or unended.exists()


def check_room(user_id: int) -> None:
    if _unended(user_id, time.time()).count() >= MAX_OPEN:
        raise InputError(
            "An account may have {most} plans running or waiting at once.", code="too_many_plans", most=MAX_OPEN
        )


def start(user_id: int, purchase: Purchase, reference: str, *, paid: bool, at: float | None = None) -> Subscription:
    """Begin a subscription. If it is `paid`, its price is taken from the balance, which the caller checks."""
    offered, now = terms.load(purchase.terms), time.time()
    begins = _end_of_term(user_id, purchase.plan_id, now) if purchase.after else at or now
    if paid:
        ledger.post(user_id, -offered.price, "plan", f"plan:{reference}", offered.name)
    # An order may be paid after its plan or its group was removed.
    subscription = Subscription.create(
        reference=reference,
        user=user_id,
        plan=Plan.get_or_none(Plan.id == purchase.plan_id),
        group=Group.get_or_none(Group.id == purchase.group_id),
        terms=purchase.terms,
        price=offered.price if paid else 0,
        starts_at=begins,
        ends_at=begins + offered.seconds,
    )
    _note_last_end(user_id)
    return subscription


def refund(subscription: Subscription, amount: int) -> None:
    """Return some of the price to the balance, and take back as large a share of the term. A negative amount undoes."""
    total = min(max(subscription.refunded + amount, 0), subscription.price)
    if step := total - subscription.refunded:
        offered = terms.load(subscription.terms)
        subscription.refunded, subscription.refunds = total, subscription.refunds + 1
        reference = f"plan_refund:{subscription.id}:{subscription.refunds}"
        ledger.post(subscription.user_id, step, "plan_refund", reference, offered.name)
        if not subscription.revoked:
            _move_end(subscription, subscription.starts_at + offered.seconds * (1 - total / subscription.price))
        subscription.save()


def check_refundable(subscription: Subscription, amount: int | None) -> int:
    """The amount of a refund, which by default is all that is left."""
    left = subscription.price - subscription.refunded
    if not 0 < (left if amount is None else amount) <= left:
        raise InputError(
            "The amount must be above zero, and ${left} of this plan's price is left.",
            code="plan_refund_range",
            left=money.show(left),
            hint="" if left else "`gateway plan revoke` ends a plan and returns nothing.",
        )
    return amount or left


def revoke(subscription: Subscription) -> None:
    """End a subscription now, and return nothing."""
    subscription.revoked = True
    _move_end(subscription, subscription.starts_at)


def _move_end(subscription: Subscription, ends_at: float) -> None:
    """Change when a subscription ends. Time that has passed stays, so that a running request is still paid for."""
    now, old_end = time.time(), subscription.ends_at
    subscription.ends_at = max(ends_at, min(now, old_end))
    subscription.save()
    _bring_forward(subscription, old_end, now)
    _note_last_end(subscription.user_id)


def _bring_forward(shortened: Subscription, old_end: float, now: float) -> None:
    """Move the terms that waited for one that now ends sooner, so that no gap opens."""
    gap, moved_ends = old_end - shortened.ends_at, {old_end}
    waiting = _unended(shortened.user_id, now).where(Subscription.starts_at > now, Subscription.id != shortened.id)
    for later in waiting.order_by(Subscription.starts_at) if gap > 0 else ():
        if later.starts_at in moved_ends:
            moved_ends.add(later.ends_at)
            later.starts_at, later.ends_at = later.starts_at - gap, later.ends_at - gap
            later.save()


def _end_of_term(user_id: int, plan_id: int, now: float) -> float:
    """When the account's last term of this plan ends, or else its last term of any."""
    unended = list(_unended(user_id, now))
    same = [found for found in unended if found.plan_id == plan_id]
    return max((found.ends_at for found in same or unended), default=now)


def _unended(user_id: int, now: float) -> "ModelSelect[Subscription]":
    ends = Subscription.ends_at
    return Subscription.select().where(Subscription.user == user_id, ends > now, ends > Subscription.starts_at)


def _note_last_end(user_id: int) -> None:
    """Store on the account when its last subscription ends, so that a request with no plan looks for none."""
    last = Subscription.select(fn.MAX(Subscription.ends_at)).where(
        Subscription.user == user_id, Subscription.ends_at > Subscription.starts_at
    )
    User.update(plans_until=last.scalar() or 0).where(User.id == user_id).execute()
