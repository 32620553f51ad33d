"""A customer's overview, prices, client settings and password."""

from flask import Blueprint, flash, g
from flask_babel import gettext as _

from gateway.accounts import group_access
from gateway.billing import money
from gateway.billing.plans import reports as plan_reports
from gateway.clients import client_settings, shells
from gateway.console import access, front, group_choices, language, pages, standing, usage
from gateway.console.pages import action, field
from gateway.routing import by_group
from gateway.routing.price_list import price_list
from gateway.services import logins, site_settings
from gateway.usage import reports

routes = Blueprint("portal", __name__)


@routes.get("/overview")
def overview() -> str:
    keys = [key for key in reports.api_keys(user_id=g.user.id) if key["state"] in ("enabled", "group_not_allowed")]
    states = standing.key_states(keys)
    return pages.render(
        "overview.html",
        held=plan_reports.subscriptions(g.user.id, current=True),
        account=reports.accounts(g.user.id)[0],
        keys=[(key, states[key["id"]]) for key in keys],
        refusal=standing.recent_refusal(g.user.id),
        notice=site_settings.current()["notice"],
        report=usage.report(g.user.id),
    )


@routes.get("/prices")
def prices() -> str:
    choices = group_access.choices_of(g.user.id)
    group = group_choices.asked(choices)
    page = pages.numbered(front.matching(price_list(g.user.id, group=group)))
    multipliers = {money.show_factor(serving.multiplier) for serving in choices.get(group or "", ())}
    multiplier = multipliers.pop() if len(multipliers) == 1 else "1"
    return pages.render("prices.html", page=page, group=group, groups=group_choices.options(choices), times=multiplier)


@routes.get("/connect")
def connect(key: str = "") -> str:
    """The page of client settings.

    The models on offer are those of one key: the one that is given or picked, or else the newest.

    A link from Prices names a group. Only its keys count then, and with none the models are the group's.
    """
    table, choices = pages.routing_table(), group_access.choices_of(g.user.id)
    own = next(iter(choices), None)
    group = group_choices.asked(choices) if pages.argument("group") else None
    keys = [row for row in reports.api_keys(user_id=g.user.id) if row["state"] == "enabled"]
    keys = [row for row in keys if group in (None, row["group"] or own)]
    given = reports.api_keys(user_id=g.user.id, search=key) if key else []
    picked = [row for row in keys if row["id"] == pages.number_argument("key_id")]
    key_id, in_group = next(((row["id"], row["group"]) for row in (*given, *picked, *keys[-1:])), (None, group))
    models = [row["model"] for row in price_list(g.user.id, key_id, group) if row["kind"] == "chat"]
    default = table.default()
    wishes = (pages.argument("model"), default["name"] if default else None, *models[:1])
    model = next((name for name in wishes if name in models), None)
    client = pages.argument("client") if pages.argument("client") in client_settings.CLIENTS else "claude-code"
    shell = pages.argument("shell") if pages.argument("shell") in shells.SHELLS else "sh"
    if model and (serving := choices.get(in_group or own or "")):  # the settings depend on the provider
        table = table.within(by_group.route(table, serving, model, "chat")[0].providers)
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
        group=group,
        key_id=key_id,
        keys=[(row["id"], f"{row['name']} {row['hint']}".strip()) for row in keys],
    )


@action(routes, "/connect/key", connect)
def connect_with_key() -> str:
    """The page of client settings, with a new key filled in. It is a form's target, so that the key is in no URL."""
    return pages.off_the_loop(lambda: connect(field("key")))


@routes.get("/account")
def account() -> str:
    """The account's page. The group shown is the one in force, which may be a plan's or the default one."""
    groups = group_choices.options(group_access.choices_of(g.user.id))
    return pages.render("account.html", account=reports.accounts(g.user.id)[0], group=groups[0][1] if groups else None)


@action(routes, "/account/password", account)
def change_password() -> None:
    with pages.THREADS:
        access.begin_login(logins.change_password(pages.actor(), g.user, field("current"), field("password")))
    flash(_("The password is changed, and your other logins have ended."))


@action(routes, "/account/logins", account)
def end_logins() -> None:
    access.begin_login(logins.end_logins(pages.actor(), g.user))
    flash(_("Your other logins have ended."))
