"""Sign-up, the markup and groups, payment processors and alerts."""

from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, flash, url_for
from flask_babel import gettext as _

from gateway import alerts, store
from gateway.accounts import keys, login
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.billing import groups, ledger
from gateway.billing.payments import processors, stripe_checkout
from gateway.billing.pricing import prices
from gateway.console import display, pages
from gateway.console.pages import action, field, ticked
from gateway.protocol import wire
from gateway.store import options

routes = Blueprint("settings", __name__, url_prefix="/settings")
MAX_NOTICE = 2000


@routes.get("")
def index(token: str = "") -> str:
    return pages.render(
        "admin/settings.html",
        mode=login.sign_up_mode(),
        notice=options.get(display.NOTICE),
        sign_up=store.settings().public_url + url_for("access.sign_up_page"),
        token=token,
    )


@action(routes, "/site", index)
def set_site() -> None:
    name, notice = inputs.name(field("site_name")), wire.storable(field("notice").strip())
    if len(notice) > MAX_NOTICE:
        raise InputError(f"The notice can have at most {MAX_NOTICE} characters.")
    login.set_sign_up_mode(field("mode"))
    options.put(display.SITE_NAME, name)
    options.put(display.NOTICE, notice)
    pages.done("settings set", "", _("Saved."))


@action(routes, "/token", index)
def new_token() -> str:
    token = keys.new_admin_token()
    pages.done("admin token", "")
    return pages.off_the_loop(lambda: index(token))


@action(routes, "/verify", index)
def verify_ledger() -> None:
    if wrong := pages.off_the_loop(ledger.verify):
        raise InputError(f"These balances differ from their entries: {', '.join(row['user'] for row in wrong[:20])}.")
    flash(_("Every balance equals the sum of its entries."))


@routes.get("/pricing")
def pricing() -> str:
    return pages.render("admin/pricing.html", markup=prices.markup(), groups=groups.listed())


@action(routes, "/pricing/markup", pricing)
def set_markup() -> None:
    prices.set_markup(field("percent"))
    pages.done("price markup", "", _("Saved."))


@action(routes, "/pricing/groups", pricing)
def add_group() -> None:
    pages.done("group add", groups.add(field("name"), field("multiplier")).name, _("Added."))


@action(routes, "/pricing/groups/set", pricing)
def set_group() -> None:
    pages.done("group set", groups.update(field("name"), multiplier=field("multiplier")).name, _("Saved."))


@action(routes, "/pricing/groups/remove", pricing)
def remove_group() -> None:
    groups.remove(field("name"))
    pages.done("group remove", field("name"), _("Removed."))


@routes.get("/payments")
def payments() -> str:
    found = {processor.name: processors.show(processor) for processor in processors.configured()}
    callbacks = {name: store.settings().public_url + path for name, path in processors.CALLBACK_PATHS.items()}
    return pages.render(
        "admin/payments.html",
        found=found,
        callbacks=callbacks,
        private=urlsplit(store.settings().public_url).hostname in ("127.0.0.1", "localhost", "::1", "0.0.0.0"),
        currencies=processors.CURRENCIES,
        events=stripe_checkout.EVENTS,
    )


@action(routes, "/payments/epay", payments)
def set_epay() -> None:
    processors.set_epay(**_terms("url", "merchant", "methods"), confirm=ticked("confirm"))
    pages.done("payment set epay", "", _("Saved."))


@action(routes, "/payments/stripe", payments)
def set_stripe() -> None:
    processors.set_stripe(**_terms("webhook_secret", "currency"))
    pages.done("payment set stripe", "", _("Saved."))


@action(routes, "/payments/probe", payments)
def probe_callback() -> None:
    url = processors.find(field("name")).callback_url
    if why := processors.probe(url):
        raise InputError(f"A notice sent to {url} would not arrive: {why}.")
    flash(_("The callback URL leads to this gateway."))


@action(routes, "/payments/remove", payments)
def remove_processor() -> None:
    processors.remove(field("name"))
    pages.done("payment remove", field("name"), _("Removed."))


@routes.get("/alerts")
def alerts_page() -> str:
    return pages.render("admin/alerts.html", hook=alerts.show(), formats=alerts.FORMATS)


@action(routes, "/alerts/set", alerts_page)
def set_alerts() -> None:
    alerts.configure(**_filled("url", "low_balance", "format"))
    pages.done("alert set", "", _("Saved."))


@action(routes, "/alerts/test", alerts_page)
def test_alerts() -> None:
    alerts.send_test()
    flash(_("The webhook took the test alert."))


@action(routes, "/alerts/remove", alerts_page)
def remove_alerts() -> None:
    alerts.remove()
    pages.done("alert remove", "", _("Removed."))


def _filled(*names: str) -> dict[str, Any]:
    """A blank keeps what is stored, since a secret is never shown to be sent back."""
    return {name: field(name).strip() or None for name in names}


def _terms(*own: str) -> dict[str, Any]:
    switches = {"callback_origin": field("callback_origin"), "enabled": ticked("enabled")}
    return _filled("key", "rate", "minimum", "maximum", *own) | switches
