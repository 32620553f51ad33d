"""Providers, their keys, and the catalog."""

from flask import Blueprint, Response, request

from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.admin.common import ID, done
from gateway.api.arguments import pairs, seconds, switch, text
from gateway.protocol import fields
from gateway.protocol.wire import Json
from gateway.relay import probe
from gateway.routing import describe, providers
from gateway.routing.catalog import refresh
from models import Provider

routes = Blueprint("providers", __name__)


def _keys(given: Json, name: str) -> tuple[str, ...]:
    """No keys is a blank key, which is refused, and not a wish to keep those that there are."""
    return fields.strings(given, name) or ("",)


_SETTINGS: dict[str, arguments.Reader] = {
    **dict.fromkeys(("preset", "base_url", "format", "stream_usage", "proxy", "catalog_pin"), text),
    **dict.fromkeys(("urls", "headers", "flags"), pairs),
    **dict.fromkeys(("connect_timeout", "idle_timeout"), seconds),
    "enabled": switch,
    "keys": _keys,
    "prices": arguments.prices,
}


@routes.get("/providers")
def list_providers() -> Response:
    return common.listed(lambda: [describe.provider(row) for row in list(Provider.select().order_by(Provider.id))])


@routes.post("/providers")
def add_provider() -> Response:
    given = arguments.body({"name": text, **_SETTINGS}, "name", "keys")
    name = providers.add(given.pop("name"), given["keys"], _options(given)).name
    done("provider add", name, given)
    return _provider(name, 201)


@routes.get("/providers/<path:name>")
def show_provider(name: str) -> Response:
    return _provider(name)


@routes.patch("/providers/<path:name>")
def set_provider(name: str) -> Response:
    given = arguments.body({"rename": text, **_SETTINGS})
    name = providers.update(name, _options(given), given.get("keys", ())).name
    done("provider set", name, given)
    return _provider(name)


@routes.delete("/providers/<path:name>")
def remove_provider(name: str) -> Response:
    providers.remove(name)
    done("provider remove", name)
    return common.removed()


@routes.post("/providers/<path:name>/test")
def test_provider(name: str) -> Response:
    results = probe.test(name, **arguments.body({"model": text}))
    return common.listed(lambda: results)


@routes.post("/providers/<path:name>/keys")
def add_keys(name: str) -> Response:
    count = providers.add_keys(name, **arguments.body({"keys": _keys}, "keys"))
    done("provider key add", name, count=count)
    return _provider(name)


@routes.patch(f"/providers/<path:name>/keys/<{ID}:key_id>")
def set_key(name: str, key_id: int) -> Response:
    given = arguments.body({"enabled": switch}, "enabled")
    providers.enable_key(name, key_id, **given)
    done("provider key set", name, given, key_id=key_id)
    return _provider(name)


@routes.delete(f"/providers/<path:name>/keys/<{ID}:key_id>")
def remove_key(name: str, key_id: int) -> Response:
    providers.remove_key(name, key_id)
    done("provider key remove", name, key_id=key_id)
    return _provider(name)


@routes.route("/providers/<path:name>/catalog-pin", methods=["PUT", "DELETE"])
def pin_catalog_entry(name: str) -> Response:
    entry = arguments.body({"entry": text}, "entry")["entry"] if request.method == "PUT" else ""
    providers.update(name, providers.Options(catalog_pin=entry))
    done("catalog pin" if entry else "catalog unpin", name, entry=entry)
    return _provider(name)


@routes.get("/catalog")
def catalog_status() -> Response:
    return common.shown(refresh.status)


@routes.post("/catalog/refresh")
def refresh_catalog() -> Response:
    status = refresh.refresh()
    done("catalog refresh")
    return replies.json(status)


def _options(given: Json) -> providers.Options:
    return providers.Options(**{name: value for name, value in given.items() if name != "keys"})


def _provider(name: str, status: int = 200) -> Response:
    def read() -> Json:
        row = providers.find(name)
        return describe.provider(row) | {"warnings": describe.provider_warnings(providers.as_upstream(row))}

    return common.shown(read, status)
