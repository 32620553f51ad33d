"""Admin routes for providers, their keys and the catalog."""

from flask import Blueprint, Response, request

from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.admin.common import ID
from gateway.api.admin.routing_fields import PROVIDER, optional_text
from gateway.api.arguments import switch, text
from gateway.base import inputs
from gateway.protocol import fields
from gateway.protocol.wire import Json
from gateway.relay import probe
from gateway.routing import config_warnings, describe, price_warnings, table, wildcards
from gateway.routing.catalog import refresh
from gateway.routing.providers import as_upstream, find
from gateway.services import catalog, model_import, providers
from gateway.services.actors import ADMIN_API
from gateway.services.providers import ProviderChange

routes = Blueprint("providers", __name__)


@routes.get("/providers")
def list_providers() -> Response:
    return common.listed(describe.all_providers)


@routes.post("/providers")
def add_provider() -> Response:
    given = arguments.body({"name": text, **PROVIDER}, "name")
    name = given.pop("name")
    return _provider(providers.add(ADMIN_API, name, ProviderChange(**given)).name, 201)


@routes.get("/providers/<path:name>")
def show_provider(name: str) -> Response:
    return _provider(name)


@routes.patch("/providers/<path:name>")
def set_provider(name: str) -> Response:
    change = ProviderChange(
        **arguments.body({"rename": text, "forget_formats": switch, "forget_prices": switch, **PROVIDER})
    )
    return _provider(providers.update(ADMIN_API, name, change).name)


@routes.delete("/providers/<path:name>")
def remove_provider(name: str) -> Response:
    providers.remove(ADMIN_API, name)
    return common.removed()


@routes.post("/providers/<path:name>/test")
def test_provider(name: str) -> Response:
    results = probe.test(name, **arguments.body({"model": text}))
    return common.listed(lambda: results)


@routes.get("/providers/<path:name>/upstream-models")
def list_upstream_models(name: str) -> Response:
    arguments.query({})
    listed = probe.list_models(name)
    return common.listed(lambda: listed)


@routes.post("/providers/<path:name>/import")
def import_models(name: str) -> Response:
    patterns = arguments.body({"models": fields.strings}, "models")["models"]
    results = model_import.import_models(ADMIN_API, name, wildcards.select(probe.list_models(name), patterns))
    return common.shown(lambda: {"data": model_import.served(results), "has_more": False, "results": results})


@routes.post("/providers/<path:name>/keys")
def add_keys(name: str) -> Response:
    providers.add_keys(ADMIN_API, name, **arguments.body({"keys": fields.strings}, "keys"))
    return _provider(name)


@routes.patch(f"/providers/<path:name>/keys/<{ID}:key_id>")
def set_key(name: str, key_id: int) -> Response:
    providers.enable_key(ADMIN_API, name, key_id, **arguments.body({"enabled": switch}, "enabled"))
    return _provider(name)


@routes.delete(f"/providers/<path:name>/keys/<{ID}:key_id>")
def remove_key(name: str, key_id: int) -> Response:
    providers.remove_key(ADMIN_API, name, key_id)
    return _provider(name)


@routes.delete("/providers/<path:name>/refused-hints")
def forget_hints(name: str) -> Response:
    providers.forget_hints(ADMIN_API, name, **arguments.query({"model": text, "hint": text}))
    return _provider(name)


@routes.route("/providers/<path:name>/catalog-pin", methods=["PUT", "DELETE"])
def pin_catalog_entry(name: str) -> Response:
    entry = arguments.body({"entry": optional_text}, "entry")["entry"] if request.method == "PUT" else None
    catalog.pin(ADMIN_API, name, entry)
    return _provider(name)


@routes.get("/catalog")
def catalog_status() -> Response:
    return common.shown(refresh.status)


@routes.post("/catalog/refresh")
def refresh_catalog() -> Response:
    # Only a URL: unlike a command, a route may not read the server's files.
    source = arguments.body({"source": optional_text}).get("source")
    return replies.json(catalog.refresh(ADMIN_API, source and inputs.url(source)))


def _provider(name: str, status: int = 200) -> Response:
    routing = table.latest()

    def read() -> Json:
        row = find(name)
        upstream = as_upstream(row)
        warnings = config_warnings.for_provider(upstream) + config_warnings.for_kept_prices(upstream)
        warnings += price_warnings.for_provider(row.id, routing)
        return {**describe.provider(row), "warnings": warnings}

    return common.shown(read, status)
