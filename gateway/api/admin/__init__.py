"""The JSON admin API, under the token that `gateway admin token` makes."""

from flask import Blueprint, Response, request

from gateway.accounts import keys
from gateway.api import request_parsing
from gateway.api.admin import (
    accounts,
    billing,
    inspection,
    models,
    payments,
    plans,
    providers,
    settings,
    stored_responses,
)
from gateway.protocol.errors import GatewayError

routes = Blueprint("admin", __name__, url_prefix="/admin")
for _area in (providers, models, accounts, billing, payments, plans, settings, stored_responses, inspection):
    routes.register_blueprint(_area.routes)


@routes.before_request
def require_token() -> None:
    in_url = request.args.get("key", "").strip()  # where proxies would log it
    if not any(keys.is_admin_token(token) for token in request_parsing.presented_keys(request) if token != in_url):
        raise GatewayError(401, "This needs the token from `gateway admin token`, as `Authorization: Bearer TOKEN`.")


@routes.before_request
def strip_trailing_slash() -> None:
    """Drop the slash at the end of a path from the name in it. A name that really ends in one is sent with `%2F`."""
    if not (request.view_args and "name" in request.view_args):
        return
    if "\0" in request.view_args["name"]:
        raise GatewayError(404, "Nothing has that name.")
    if request.environ["RAW_URI"].partition("?")[0].endswith("/"):
        request.view_args["name"] = request.view_args["name"].removesuffix("/")


@routes.after_request
def forbid_caching(response: Response) -> Response:
    response.headers["Cache-Control"] = "no-store"
    return response
