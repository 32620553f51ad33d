"""The JSON admin API, under the token that `gateway admin token` makes."""

from flask import Blueprint, Response, request

from gateway import tasks
from gateway.accounts import keys
from gateway.api import reading, replies
from gateway.protocol import fields, translate
from gateway.protocol.errors import GatewayError
from gateway.routing import describe, providers, refresh

routes = Blueprint("admin", __name__, url_prefix="/admin")


@routes.before_request
def require_token() -> None:
    if not any(map(keys.is_admin_token, reading.presented_keys(request))):
        raise GatewayError(401, "This needs the admin token, as `Authorization: Bearer TOKEN`.")


@routes.get("/catalog")
def catalog_status() -> Response:
    return replies.json(tasks.offload(refresh.status))


@routes.post("/catalog/refresh")
def refresh_catalog() -> Response:
    return replies.json(refresh.refresh())


@routes.route("/providers/<path:name>/catalog-pin", methods=["PUT", "DELETE"])
def pin_catalog_entry(name: str) -> Response:
    entry = fields.need(translate.load(reading.body(request)), "entry", str) if request.method == "PUT" else ""
    providers.update(name, providers.Options(catalog_pin=entry))
    return replies.json(describe.provider(providers.find(name)))
