"""A customer's overview, prices, client settings and password."""

from flask import Blueprint, flash, g
from flask_babel import gettext as _

from gateway.billing.plans import reports as plan_reports
from gateway.clients import client_settings, shells
from gateway.console import access, front, language, pages, standing, usage
from gateway.console.pages import action, field
from gateway.routing.price_list import price_list
from gateway.services import logins, site_settings
from gateway.usage import reports

routes = Blueprint("portal", __name__)


@routes.get("/overview")
def overview() -> str:
    keys = [key for key in reports.api_keys(user_id=g.user.id) if key["state"] == "enabled"]
    states = standing.key_states(keys)
    return pages.render(
        "overview.html",
        held=plan_reports.subscriptions(g.user.id, current=True),
        account=reports.accounts(g.user.id)[0],
        has_key=bool(keys),
        keys_at_limit=[key for key in keys if states[key["id"]] == "at_limit"],
        refusal=standing.recent_refusal(g.user.id),
        notice=site_settings.current()["notice"],
        report=usage.report(g.user.id),
    )


@routes.get("/prices")
def prices() -> str:
    page = pages.numbered(front.matching(price_list(g.user.id)))
    return pages.render("prices.html", page=page, account=reports.accounts(g.user.id)[0])


@routes.get("/connect")
def connect(key: str = "") -> str:
    """The models on offer are those of one key: the one that is given or picked, or else the newest."""
    table = pages.routing_table()
    keys = [row for row in reports.api_keys(user_id=g.user.id) if row["state"] == "enabled"]
    given = reports.api_keys(user_id=g.user.id, search=key) if key else []
    picked = [row for row in keys if row["id"] == pages.number_argument("key_id")]
    key_id = next((row["id"] for row in (*given, *picked, *keys[-1:])), None)
    models = [row["model"] for row in price_list(g.user.id, key_id) if row["kind"] == "chat"]
    default = table.default()
    wishes = (pages.argument("model"), default["name"] if default else None, *models[:1])
    model = next((name for name in wishes if name in models), None)
    client = pages.argument("client") if pages.argument("client") in client_settings.CLIENTS else "claude-code"
    shell = pages.argument("shell") if pages.argument("shell") in shells.SHELLS else "sh"
    found = client_settings.for_client(client, table, model, shell=shell)
    return pages.render(
        "connect.html",
        clients=client_settings.CLIENTS,
        client=client,
        models=models,
        model=model,
        shells=shells.SHELLS,
        shell=shell,
        found=found,
        env=shells.SHELLS[shell].exports(found.env),
        notes=[language.translate(note).strip() for note in found.notes],
        placeholder=client_settings.KEY_PLACEHOLDER,
        key=key,
        key_id=key_id,
        keys=[(row["id"], f"{row['name']} {row['hint']}".strip()) for row in keys],
    )


@action(routes, "/connect/key", connect)
def connect_with_key() -> str:
    """From the page of a new key. It is a form, so that the key is in no URL."""
    return pages.off_the_loop(lambda: connect(field("key")))


@routes.get("/account")
def account() -> str:
    return pages.render("account.html", account=reports.accounts(g.user.id)[0])


@action(routes, "/account/password", account)
def change_password() -> None:
    with pages.THREADS:
        access.begin_login(logins.change_password(pages.actor(), g.user, field("current"), field("password")))
    flash(_("The password is changed, and your other logins have ended."))


@action(routes, "/account/logins", account)
def end_logins() -> None:
    access.begin_login(logins.end_logins(pages.actor(), g.user))
    flash(_("Your other logins have ended."))
