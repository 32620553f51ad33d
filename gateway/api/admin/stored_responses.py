"""The settings for stored responses."""

from flask import Blueprint, Response

from gateway.api import arguments
from gateway.api.admin import common
from gateway.services import stored_responses as service
from gateway.services.actors import ADMIN_API

routes = Blueprint("stored_responses", __name__)


@routes.get("/stored-responses")
def show_storage() -> Response:
    return common.shown(service.current)


@routes.patch("/stored-responses")
def set_storage() -> Response:
    given = arguments.body({"enabled": arguments.switch, **arguments.all_parsed(service.PARSERS)})
    service.update(ADMIN_API, service.StorageChange(**given))
    return show_storage()
