"""The operator's first page."""

import time

from flask import Blueprint

from gateway import alerts
from gateway.accounts import login
from gateway.billing.payments import checkout, processors
from gateway.billing.plans import reports as plan_reports
from gateway.console import pages, usage
from gateway.routing import price_list
from gateway.usage import rollups
from models import Code, KeyRest, Provider, ProviderKey, User

routes = Blueprint("dashboard", __name__)
_MAX_UPSTREAM_KEYS = 200


@routes.get("")
def index() -> str:
    report, offered = usage.report(None), price_list.price_list()
    troubled = Provider.select().join(ProviderKey).join(KeyRest).where(Provider.enabled, ProviderKey.enabled)
    resting = list(troubled.where(KeyRest.until > time.time()).distinct())
    steps = {
        "provider": Provider.select().exists(),
        "model": any(model["prices"] for model in offered),
        "payment": bool(checkout.offered()) or Code.select().exists(),
        "customers": login.sign_up_mode() != "closed" or User.select().where(~User.unlimited).exists(),
    }
    return pages.render(
        "admin/dashboard.html",
        report=report,
        plan_income=plan_reports.income(report["since"]),
        by_upstream=rollups.totals(("provider", "upstream_key"), since=report["since"], top=_MAX_UPSTREAM_KEYS),
        key_hints={key.id: key.hint for key in ProviderKey.select(ProviderKey.id, ProviderKey.hint)},
        steps=steps,
        resting=resting,
        failed=[found for found in troubled.where(KeyRest.model == "").distinct() if found not in resting],
        unpriced=sum(not model["prices"] for model in offered),
        has_test_key=any(found.name == processors.STRIPE and found.merchant == "test" for found in checkout.offered()),
        alerts=alerts.show(),
    )
