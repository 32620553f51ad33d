"""Storing a site's plans, and its running subscriptions with what they have used."""

import secrets
import time
from collections.abc import Mapping

from gateway.billing.plans import allowances, subscriptions
from gateway.billing.plans.subscriptions import Purchase
from gateway.importers.report import Report, Topic
from gateway.importers.site import Site, Subscription
from gateway.importers.writing import names
from gateway.importers.writing.records import Record, Records, state_of
from gateway.services import plans
from gateway.services.actors import Actor
from gateway.services.plans import PlanChange
from models import Group
from models import Subscription as SubscriptionRow

PLANS, SUBSCRIPTIONS = "plans", "subscriptions"


def add(
    actor: Actor,
    site: Site,
    user_ids: Mapping[str, int],
    group_ids: Mapping[str, int],
    records: Records,
    report: Report,
) -> None:
    plan_ids, known = _add_plans(actor, site, group_ids, records, report), records.of(SUBSCRIPTIONS)
    for one in site.subscriptions:
        if before := known.pop(one.id, None):
            _catch_up(one, before, records)
        elif one.account in user_ids:
            purchase = Purchase(plan_ids.get(one.plan, 0), group_ids.get(one.group or ""), one.terms.stored())
            record = Record(_start(one, user_ids[one.account], purchase), f"{_state(one)} {one.starts_at}", one.used)
            records.add(SUBSCRIPTIONS, [(one.id, record)])
    for old_id, before in known.items():
        row = SubscriptionRow.get_or_none(SubscriptionRow.id == before.new_id) if before.live else None
        if row and row.ends_at > time.time():
            plans.revoke(actor, row.id)
            records.update(SUBSCRIPTIONS, old_id, before._replace(live=False))
            report.note(Topic.ENDED, f"subscription {row.id} of {row.user.name}", "revoked")


def _add_plans(
    actor: Actor, site: Site, group_ids: Mapping[str, int], records: Records, report: Report
) -> dict[str, int]:
    known = records.of(PLANS)
    ids = {old_id: record.new_id for old_id, record in known.items()}
    new = [plan for plan in site.plans if plan.id not in known]
    for plan in site.plans:
        if plan.id in known:
            records.compare(PLANS, known[plan.id], state_of(plan), f"plan {plan.terms.name}")
    for plan, name in zip(new, names.free("plans", [one.terms.name for one in new], "plan"), strict=True):
        change = PlanChange(
            price=plan.terms.price,
            days=plan.terms.seconds,
            allowances=plan.terms.allowances,
            group=Group.get_by_id(group_ids[plan.group]).name if plan.group else None,
            enabled=plan.on_sale,
        )
        ids[plan.id] = plans.add(actor, name, change).id
        records.add(PLANS, [(plan.id, Record(ids[plan.id], state_of(plan)))])
        if name != plan.terms.name:
            report.note(Topic.RENAMED, f"plan {plan.terms.name}", f"is now {name}")
    return ids


def _start(one: Subscription, user_id: int, purchase: Purchase) -> int:
    started = subscriptions.start(user_id, purchase, f"import:{user_id}:{one.id}", paid=False, at=one.starts_at)
    _use(started.id, one.used, one.starts_at)
    return started.id


def _catch_up(one: Subscription, before: Record, records: Records) -> None:
    """Count what has been used at the old site since. If its window has begun anew there, that is all of its use."""
    state, began = before.state.split()
    [(period, _)] = one.terms.allowances
    is_same_window = one.starts_at - float(began) < period / 2
    if (more := one.used - (before.amount if is_same_window else 0)) > 0:
        _use(before.new_id, more, time.time())
        records.update(SUBSCRIPTIONS, one.id, before._replace(state=f"{state} {one.starts_at}", amount=one.used))
    records.compare(SUBSCRIPTIONS, before._replace(state=state), _state(one), f"subscription {before.new_id}")


def _use(subscription_id: int, amount: int, at: float) -> None:
    row = SubscriptionRow.get_or_none(SubscriptionRow.id == subscription_id)
    for found in allowances.running(row.user.id, at) if row else ():
        if found.id == subscription_id and (taken := min(amount, found.left)):
            allowances.take([(found, taken)], f"import:{secrets.token_hex(8)}", taken, 0, at)


def _state(one: Subscription) -> str:
    return state_of(one.account, one.starts_at + one.terms.seconds)
