"""Seeing what is sent: a request's translation, and the capture of a key's requests."""

from flask import Blueprint, Response

from gateway.accounts import keys
from gateway.api import arguments, replies
from gateway.api.admin import accounts, common
from gateway.api.admin.common import ID
from gateway.api.arguments import switch, text
from gateway.protocol import fields, wire
from gateway.protocol.wire import Json
from gateway.relay import preview
from gateway.services import capturing
from gateway.services.actors import ADMIN_API
from gateway.usage import captures, reports

routes = Blueprint("inspection", __name__)


@routes.post("/translate")
def translate() -> Response:
    readers = {"model": text, "from": text, "body": _body, "stream": switch, "provider": text, "key_id": common.row_id}
    given = arguments.body(readers, "model", "from", "body")
    key_id, client_format = given.pop("key_id", None), given.pop("from")
    key = keys.find(str(key_id)) if key_id else None
    return common.shown(lambda: preview.of(client_format=client_format, key=key, **given))


@routes.put(f"/keys/<{ID}:key_id>/capture")
def start(key_id: int) -> Response:
    given = arguments.body({"minutes": arguments.parsed(capturing.parse_minutes)})
    capturing.start(ADMIN_API, keys.find(str(key_id)), **given)
    return accounts.show_key(key_id)


@routes.delete(f"/keys/<{ID}:key_id>/capture")
def stop(key_id: int) -> Response:
    capturing.stop(ADMIN_API, keys.find(str(key_id)))
    return accounts.show_key(key_id)


@routes.get(f"/keys/<{ID}:key_id>/captures")
def list_captures(key_id: int) -> Response:
    return common.listed(lambda: captures.of_key(keys.find(str(key_id)).id))


@routes.delete(f"/keys/<{ID}:key_id>/captures")
def remove(key_id: int) -> Response:
    return replies.json({"removed": capturing.remove(ADMIN_API, keys.find(str(key_id)))})


@routes.get("/requests/<request_id>/capture")
def show(request_id: str) -> Response:
    return common.listed(lambda: captures.read(reports.request(request_id)["id"]))


def _body(given: Json, name: str) -> bytes:
    return wire.dumps(fields.need(given, name, dict))
