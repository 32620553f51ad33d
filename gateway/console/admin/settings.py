"""Sign-up, the markup and groups, payment processors, alerts and stored responses."""

from typing import Any

from flask import Blueprint, flash, url_for
from flask_babel import gettext as _

from gateway import alerts, store
from gateway.accounts import login
from gateway.base import parsing, time_zones
from gateway.base.errors import InputError
from gateway.billing import groups, ledger, money
from gateway.billing.payments import processors, stripe_checkout
from gateway.billing.pricing import prices
from gateway.console import edits, pages
from gateway.console.pages import action, field
from gateway.services import admin_access, payment_settings, site_settings, stored_responses
from gateway.services import alerts as alert_service
from gateway.services import groups as group_service
from models import Group

routes = Blueprint("settings", __name__, url_prefix="/settings")


@routes.get("")
def index(token: str = "") -> str:
    return pages.render(
        "admin/settings.html",
        mode=login.sign_up_mode(),
        notice=site_settings.current()["notice"],
        sign_up=store.settings().public_url + url_for("access.sign_up_page"),
        zones=time_zones.names(),
        token=token,
    )


@action(routes, "/site", index)
def set_site() -> None:
    given = edits.changed("site_name", "notice", switches=("public_prices",))
    given |= parsing.given({"sign_up": edits.text("mode")})
    site_settings.update(pages.actor(), site_settings.SiteChange(**given))
    flash(_("Saved."))


@action(routes, "/time-zone", index)
def set_time_zone() -> None:
    site_settings.update(pages.actor(), site_settings.SiteChange(**edits.changed("time_zone")))
    flash(_("Saved."))


@action(routes, "/currency", index)
def set_currency() -> None:
    given = edits.changed("currency", "currency_rate")
    if "currency_rate" in given:  # it was meant in the currency beside it, whatever is stored by now
        given["currency"] = field("currency")
    site_settings.update(pages.actor(), site_settings.SiteChange(**given))
    flash(_("Saved."))


@action(routes, "/token", index)
def new_token() -> str:
    token = admin_access.new_token(pages.actor())
    return pages.off_the_loop(lambda: index(token))


@action(routes, "/verify", index)
def verify_ledger() -> None:
    if wrong := pages.off_the_loop(ledger.verify):
        raise InputError(
            "These balances differ from their entries: {names}.",
            code="ledger_mismatch",
            names=", ".join(row["user"] for row in wrong[:20]),
        )
    flash(_("Every balance equals the sum of its entries."))


@routes.get("/pricing")
def pricing() -> str:
    return pages.render("admin/pricing.html", markup=prices.markup(), groups=groups.listed())


@action(routes, "/pricing/markup", pricing)
def set_markup() -> None:
    if (percent := edits.text("percent")) is not None:
        site_settings.set_markup(pages.actor(), money.parse_markup(percent))
    flash(_("Saved."))


@action(routes, "/pricing/groups", pricing)
def add_group() -> None:
    group_service.add(pages.actor(), field("name"), group_service.parse_multiplier(field("multiplier")))
    flash(_("Added."))


@action(routes, "/pricing/groups/set", pricing)
def set_group() -> None:
    given = edits.changed("multiplier", parsers=group_service.PARSERS)
    group_service.update(pages.actor(), _group().name, group_service.GroupChange(**given))
    flash(_("Saved."))


@action(routes, "/pricing/groups/remove", pricing)
def remove_group() -> None:
    group_service.remove(pages.actor(), _group().name)
    flash(_("Removed."))


@routes.get("/payments")
def payments() -> str:
    found = {processor.name: processors.show(processor) for processor in processors.configured()}
    callbacks = {name: store.settings().public_url + path for name, path in processors.CALLBACK_PATHS.items()}
    return pages.render(
        "admin/payments.html",
        found=found,
        callbacks=callbacks,
        is_public=processors.is_public,
        currencies=processors.CURRENCIES,
        events=stripe_checkout.EVENTS,
    )


@action(routes, "/payments/epay", payments)
def set_epay() -> None:
    given = _processor_fields("url", "merchant", "methods") | edits.changed(switches=("confirm",))
    payment_settings.set_epay(pages.actor(), payment_settings.EpayChange(**given))
    flash(_("Saved."))


@action(routes, "/payments/stripe", payments)
def set_stripe() -> None:
    given = _processor_fields("webhook_secret", "currency")
    if "rate" in given:  # it was meant in the currency beside it, whatever is stored by now
        given |= pages.fields("currency")
    payment_settings.set_stripe(pages.actor(), payment_settings.StripeChange(**given))
    flash(_("Saved."))


@action(routes, "/payments/probe", payments)
def probe_callback() -> None:
    url = processors.find(field("name")).callback_url
    if why := processors.probe(url):
        raise InputError(
            "A notice sent to {url} would not arrive: {why}.", code="callback_unreachable", url=url, why=why
        )
    if processors.is_public(url):
        flash(_("The callback URL leads to this gateway."))
    else:
        flash(_("The callback URL leads to this gateway from here, but no processor can reach that address."), "warn")


@action(routes, "/payments/remove", payments)
def remove_processor() -> None:
    payment_settings.remove(pages.actor(), field("name"))
    flash(_("Removed."))


@routes.get("/alerts")
def alerts_page() -> str:
    return pages.render("admin/alerts.html", hook=alerts.show(), formats=alerts.FORMATS)


@action(routes, "/alerts/set", alerts_page)
def set_alerts() -> None:
    given = edits.filled("url", "low_balance", "format", parsers=alert_service.PARSERS)
    alert_service.configure(pages.actor(), alert_service.WebhookChange(**given))
    flash(_("Saved."))


@action(routes, "/alerts/test", alerts_page)
def test_alerts() -> None:
    alert_service.send_test(pages.actor())
    flash(_("The webhook took the test alert."))


@action(routes, "/alerts/remove", alerts_page)
def remove_alerts() -> None:
    alert_service.remove(pages.actor())
    flash(_("Removed."))


@routes.get("/stored-responses")
def storage() -> str:
    return pages.render("admin/stored_responses.html", stored=stored_responses.current())


@action(routes, "/stored-responses/set", storage)
def set_storage() -> None:
    given = edits.changed("days", "quota_mb", switches=("enabled",), parsers=stored_responses.PARSERS)
    stored_responses.update(pages.actor(), stored_responses.StorageChange(**given))
    flash(_("Saved."))


def _group() -> Group:
    return pages.row(Group, Group.id == pages.number_argument("group_id"))


def _processor_fields(*own: str) -> dict[str, Any]:
    """A processor's settings. A blank keeps what is stored, since a secret is never shown to be sent back."""
    filled = edits.filled("key", "rate", "minimum", "maximum", *own, parsers=processors.PARSERS)
    return filled | edits.changed("callback_origin", switches=("enabled",))
