"""The site's settings, the markup, price groups and alerts."""

from flask import Blueprint, Response

from gateway import alerts
from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.arguments import text
from gateway.base.parsing import with_timestamps
from gateway.billing import groups, money
from gateway.billing.pricing import prices
from gateway.protocol import fields
from gateway.protocol.wire import Json
from gateway.services import admin_access, site_settings
from gateway.services import alerts as alert_service
from gateway.services import groups as group_service
from gateway.services.actors import ADMIN_API

routes = Blueprint("settings", __name__)


@routes.get("/settings")
def show_settings() -> Response:
    return common.shown(site_settings.current)


@routes.patch("/settings")
def set_settings() -> Response:
    texts = dict.fromkeys(("site_name", "notice", "sign_up", "time_zone", "currency"), text)
    given = arguments.body({**texts, "public_prices": arguments.switch, "currency_rate": arguments.figure})
    site_settings.update(ADMIN_API, site_settings.SiteChange(**given))
    return show_settings()


@routes.post("/setup-link")
def new_setup_link() -> Response:
    arguments.body({})
    return replies.json({"link": admin_access.new_link(ADMIN_API)}, 201)


@routes.get("/markup")
def show_markup() -> Response:
    return common.shown(lambda: {"markup": prices.markup()})


@routes.put("/markup")
def set_markup() -> Response:
    given = arguments.body({"markup": arguments.parsed(money.parse_markup)}, "markup")
    site_settings.set_markup(ADMIN_API, given["markup"])
    return show_markup()


def _allows(given: Json, name: str) -> dict[str, int | None]:
    named = {} if given[name] is None else fields.need(given, name, dict)
    multiplier = arguments.parsed(group_service.parse_multiplier)
    return {group: None if special is None else multiplier(named, group) for group, special in named.items()}


_GROUP_SETTINGS: dict[str, arguments.Reader] = {
    "multiplier": arguments.parsed(group_service.parse_multiplier),
    "providers": lambda given, name: None if given[name] is None else fields.strings(given, name),
    "models": arguments.models,
    "allows": _allows,
    "first_of": fields.strings,
    "default": arguments.switch,
}


def _group_change(given: Json) -> group_service.GroupChange:
    return group_service.GroupChange(**{"is_default" if name == "default" else name: given[name] for name in given})


@routes.get("/groups")
def list_groups() -> Response:
    return common.listed(groups.listed)


@routes.post("/groups")
def add_group() -> Response:
    given = arguments.body({"name": text, **_GROUP_SETTINGS}, "name")
    return show_group(group_service.add(ADMIN_API, given.pop("name"), change=_group_change(given)).name, 201)


@routes.get("/groups/<path:name>")
def show_group(name: str, status: int = 200) -> Response:
    return common.shown(lambda: groups.listed(name)[0], status)


@routes.patch("/groups/<path:name>")
def set_group(name: str) -> Response:
    change = _group_change(arguments.body({"rename": text, **_GROUP_SETTINGS}))
    return show_group(group_service.update(ADMIN_API, name, change).name)


@routes.delete("/groups/<path:name>")
def remove_group(name: str) -> Response:
    group_service.remove(ADMIN_API, name)
    return common.removed()


@routes.get("/alerts")
def show_alerts() -> Response:
    return common.shown(lambda: with_timestamps(alerts.show()))


@routes.patch("/alerts")
def set_alerts() -> Response:
    given = arguments.body({"url": text, "format": text, **arguments.all_parsed(alert_service.PARSERS)})
    alert_service.configure(ADMIN_API, alert_service.WebhookChange(**given))
    return show_alerts()


@routes.delete("/alerts")
def remove_alerts() -> Response:
    alert_service.remove(ADMIN_API)
    return common.removed()


@routes.post("/alerts/test")
def test_alerts() -> Response:
    alert_service.send_test(ADMIN_API)
    return replies.json({"delivered": True})
