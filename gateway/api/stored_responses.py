"""Reading and deleting stored responses, and the Conversations API."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar

from flask import Blueprint, Response, request

from gateway import store
from gateway.api import arguments, bodies, request_parsing
from gateway.api.body_budget import Reservation
from gateway.base import fairness, tasks
from gateway.base.quota import MinuteQuota
from gateway.conversations import items, listing, policy, records, references
from gateway.conversations.items import Addition, Item, Row
from gateway.conversations.listing import Listing
from gateway.conversations.records import CONVERSATION, RESPONSE, Record
from gateway.conversations.references import References
from gateway.endpoints.generation import size_limits
from gateway.protocol import fields, translate, wire
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.types import RESPONSES
from gateway.protocol.wire import Json
from gateway.relay import early_refusal
from gateway.store import local

T = TypeVar("T")
MAX_NEW_ITEMS = 20
MAX_CHANGES = 600  # a minute, for each account in each worker
_TOO_MANY_CHANGES = "This account has changed conversations too often in the last minute. Try again shortly."
ROOTS = ("responses", "conversations")
routes = Blueprint("stored_responses", __name__, url_prefix="/v1")


class _Changes(MinuteQuota):
    """What each account has added or changed in this worker. These writes are free, so no hold limits them."""


class _Call:
    """One request to these routes: its account, the site's settings, and the memory that it has reserved."""

    def __init__(self, adds: bool) -> None:
        """Authenticate the request.

        One that `adds` anything must come from a caller who could use a model, or free accounts could fill the disk.
        """
        columns = early_refusal.COLUMNS if adds else ()
        caller, figures = request_parsing.authenticate(request, columns)
        if adds:
            early_refusal.check(caller, figures)
            if not local.instance(_Changes).take(caller.user_id, MAX_CHANGES):
                raise GatewayError(429, _TOO_MANY_CHANGES, code="rate_limit_exceeded", retry_after=30)
        self.user_id, self.policy = caller.user_id, policy.current(caller.config_version)
        self.reservation = Reservation(caller.user_id)

    def compute(self, size: int, work: Callable[[], T]) -> T:
        """Do work on so many bytes of stored items."""
        self.reservation.grow_to(self.reservation.size + 2 * size)
        return fairness.compute(size, work)

    def body(self) -> tuple[Json, int]:
        raw = bodies.read(request, self.reservation)
        return fairness.compute(len(raw), partial(translate.load, raw)) if raw.strip() else {}, len(raw)

    def content(self, record: Record) -> bytes:
        return self.compute(record.size, partial(records.content_of, record))

    def listing(self, record: Record) -> Listing:
        if record.id.startswith(RESPONSE):
            return tasks.offload(lambda: Listing(self.user_id, items.chain_rows(record.last_input)))
        return tasks.offload(lambda: Listing(self.user_id, items.conversation_rows(record.id)))

    def page(self, record: Record) -> bytes:
        given = request.args.to_dict()
        order = given.get("order", "").strip().lower() or "desc"
        if order not in ("asc", "desc"):
            raise invalid("order", "must be asc or desc")
        limit = arguments.whole(100, 1)(given, "limit") if given.get("limit") else 20
        found = self.listing(record)
        rows, has_more = found.page(given.get("after"), limit, order == "desc")
        fitting = _fitting(rows)
        has_more |= len(fitting) < len(rows)
        return self.compute(items.size_of(fitting), lambda: wire.dumps(listing.as_list(found.read(fitting), has_more)))

    def new_items(self, body: Json, size: int) -> list[Item]:
        """A body's items, which must be fit for a later request, and must fit in the quota."""
        given = fields.get(body, "items", list) or []
        if len(given) > MAX_NEW_ITEMS:
            raise invalid("items", f"at most {MAX_NEW_ITEMS} can be added at a time")
        named = References(self.user_id, given, "items", self.policy)
        references.check_size(size + named.size, "items")
        if not self.policy.has_room(self.user_id, size + named.size):
            raise self.policy.full()
        return self.compute(size + named.size, lambda: _checked(named.resolve()))


def _route(method: str, rule: str) -> Callable[[Callable[..., bytes | Json]], Any]:
    """Register a view that takes a `_Call`. What is stored can still be deleted after the setting is turned off."""

    def register(view: Callable[..., bytes | Json]) -> Any:
        @wraps(view)
        def serve(**in_path: str) -> Response:
            call = _Call(adds=method == "POST")
            try:
                if method != "DELETE":
                    call.policy.require_enabled(None, 404 if method == "GET" else 400)
                answer = view(call, **in_path)
            finally:
                call.reservation.release()
            data = answer if isinstance(answer, bytes) else wire.dumps(answer)
            return Response(data, headers={"Cache-Control": "no-store"}, content_type="application/json")

        return routes.route(rule, methods=[method])(serve)

    return register


@_route("GET", "/responses/<response_id>")
def get_response(call: _Call, response_id: str) -> bytes:
    record = records.get(call.user_id, RESPONSE, response_id)
    if request.args.get("stream", "").strip().lower() == "true":
        raise invalid("stream", "only a background response can be streamed again, and this gateway runs none")
    return call.content(record)


@_route("DELETE", "/responses/<response_id>")
def delete_response(call: _Call, response_id: str) -> Json:
    records.delete(records.get(call.user_id, RESPONSE, response_id))
    return {"id": response_id, "object": "response.deleted", "deleted": True}


@_route("POST", "/responses/<response_id>/cancel")
def cancel_response(call: _Call, response_id: str) -> Json:
    records.get(call.user_id, RESPONSE, response_id)
    raise invalid("response_id", "only a background response can be cancelled, and this gateway runs none")


@_route("GET", "/responses/<response_id>/input_items")
def list_input_items(call: _Call, response_id: str) -> bytes:
    return call.page(records.get(call.user_id, RESPONSE, response_id))


@_route("POST", "/conversations")
def create_conversation(call: _Call) -> bytes:
    body, size = call.body()
    conversation_id, expiry = CONVERSATION + secrets.token_hex(24), call.policy.expiry()
    shown = {"id": conversation_id, "object": "conversation", "created_at": int(time.time())}
    json, new = wire.dumps(shown | {"metadata": _metadata(body)}), call.new_items(body, size)
    addition = fairness.compute(items.size_of(new), partial(Addition, call.user_id, conversation_id, new))
    content, own_size = records.encrypt(json)

    def job() -> None:
        records.add(Record(conversation_id, call.user_id, own_size, None, None, 0, expiry), content)
        records.append(addition, expiry)

    store.write(job)
    return json


@_route("GET", "/conversations/<conversation_id>")
def get_conversation(call: _Call, conversation_id: str) -> bytes:
    return call.content(records.get(call.user_id, CONVERSATION, conversation_id))


@_route("POST", "/conversations/<conversation_id>")
def update_conversation(call: _Call, conversation_id: str) -> bytes:
    record, (body, _) = records.get(call.user_id, CONVERSATION, conversation_id), call.body()
    if "metadata" not in body:
        raise invalid("metadata", "is required")
    json = wire.dumps(wire.loads(call.content(record)) | {"metadata": _metadata(body)})
    if len(json) + items.ROW_BYTES > record.size and not call.policy.has_room(call.user_id, len(json)):
        raise call.policy.full()
    records.rewrite(record, json, call.policy.expiry())
    return json


@_route("DELETE", "/conversations/<conversation_id>")
def delete_conversation(call: _Call, conversation_id: str) -> Json:
    records.delete(records.get(call.user_id, CONVERSATION, conversation_id))
    return {"id": conversation_id, "object": "conversation.deleted", "deleted": True}


@_route("GET", "/conversations/<conversation_id>/items")
def list_items(call: _Call, conversation_id: str) -> bytes:
    return call.page(records.get(call.user_id, CONVERSATION, conversation_id))


@_route("POST", "/conversations/<conversation_id>/items")
def add_items(call: _Call, conversation_id: str) -> bytes:
    record, (body, size) = records.get(call.user_id, CONVERSATION, conversation_id), call.body()
    fields.need(body, "items", list)
    new = call.new_items(body, size)
    addition = fairness.compute(items.size_of(new), partial(Addition, call.user_id, record.id, new))
    if not store.write(partial(records.append, addition, call.policy.expiry())):
        raise records.not_found(conversation_id, CONVERSATION)
    return fairness.compute(items.size_of(new), lambda: wire.dumps(listing.as_list(list(map(listing.shown, new)))))


@_route("GET", "/conversations/<conversation_id>/items/<item_id>")
def get_item(call: _Call, conversation_id: str, item_id: str) -> bytes:
    found = call.listing(records.get(call.user_id, CONVERSATION, conversation_id))
    row = found.row(item_id)
    for json in call.compute(row.size, lambda: list(map(wire.dumps, found.read([row])))):
        return json
    raise references.item_not_found(item_id)


@_route("DELETE", "/conversations/<conversation_id>/items/<item_id>")
def delete_item(call: _Call, conversation_id: str, item_id: str) -> bytes:
    record = records.get(call.user_id, CONVERSATION, conversation_id)
    records.remove_item(record, call.listing(record).row(item_id))
    return call.content(record)


def _fitting(rows: list[Row]) -> list[Row]:
    """Shorten a page of rows until together they are no larger than a request may be."""
    while len(rows) > 1 and items.size_of(rows) > references.MAX_HISTORY_BYTES:
        rows = rows[:-1]
    return rows


def _checked(new: list[Item]) -> list[Item]:
    """Refuse items that no request could hold, since they would make the conversation useless."""
    try:
        body = {"model": "any", "input": items.parsed(new)}
    except ValueError:
        raise references.too_large("items") from None
    with _named_items():
        size_limits.check(body)
        if new:
            translate.parse(RESPONSES, body)
    return new


@contextmanager
def _named_items() -> Iterator[None]:
    """Reword errors about a request's `input` so that they name `items`, which is these routes' field."""
    try:
        yield
    except GatewayError as error:
        if error.param and error.param.startswith("input"):
            param = "items" + error.param.removeprefix("input")
            raise GatewayError(error.status, error.message.replace(error.param, param, 1), param=param) from None
        raise


def _metadata(body: Json) -> Json:
    given = fields.section(body, "metadata")
    if len(given) > 16 or not all(len(k) <= 64 and type(v) is str and len(v) <= 512 for k, v in given.items()):
        raise invalid("metadata", "may have 16 keys of up to 64 characters, each with a string of up to 512")
    return given
