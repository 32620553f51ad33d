"""Items that a request names by their ids in place of sending them."""

from typing import Any

from gateway.base.messages import Message
from gateway.conversations import items
from gateway.conversations.items import Item
from gateway.conversations.policy import Policy
from gateway.protocol import fields
from gateway.protocol.errors import GatewayError, invalid

MAX_HISTORY_BYTES = 50 * 2**20  # as much as a client could have sent itself
# A client that expects these to be stored may send them back without the part that matters.
_ESSENCE = {"reasoning": "encrypted_content", "image_generation_call": "result"}


def any_in(given: list[Any], *, incomplete_too: bool) -> bool:
    """Whether a list of items has references or, if asked, items that the stored ones may complete."""
    wanted = _may_be_stored if incomplete_too else _is_reference
    return any(type(item) is dict and wanted(item) for item in given)


def check_size(size: int, param: str) -> None:
    if size > MAX_HISTORY_BYTES:
        raise too_large(param)


def too_large(param: str) -> GatewayError:
    message = Message(
        "With its stored items, this request is larger than one request may be. Compact the conversation, "
        "or begin a new one.",
        code="history_too_large",
    )
    return GatewayError(400, message, code="history_too_large", param=param)


def item_not_found(item_id: str, param: str | None = None) -> GatewayError:
    message = Message("Item with id '{id}' not found.", code="item_not_found", id=item_id[:100])
    return GatewayError(404, message, param=param)


class References:
    """The references in one list of items, found but not yet read. `size` is what reading them will take."""

    def __init__(self, user_id: int, given: list[Any], param: str, policy: Policy) -> None:
        self._given, self._param = given, param
        places = [at for at, item in enumerate(given) if type(item) is dict and _may_be_stored(item)]
        named = {at: fields.need(given[at], "id", str, f"{param}[{at}]") for at in places}
        found = items.find(user_id, list(named.values())) if named and policy.enabled else {}
        self._rows = {at: found[item_id] for at, item_id in named.items() if item_id in found}
        for at in named:
            if at not in self._rows and _is_reference(given[at]):
                policy.require_enabled(f"{param}[{at}] (item_reference)")
                raise item_not_found(named[at], param)
        self.size = items.size_of(list(self._rows.values()))

    def resolve(self) -> list[Item]:
        """The whole list, with each reference replaced by its item."""
        stored, resolved = items.read(list(self._rows.values())), []
        for at, given in enumerate(self._given):
            if type(given) is not dict:
                raise invalid(f"{self._param}[{at}]", "must be an object")
            item = stored.get(self._rows[at]) if at in self._rows else None
            if item is None and _is_reference(given):
                raise item_not_found(given["id"], self._param)
            resolved.append(item or items.of(given))
        return resolved


def _is_reference(item: dict[str, Any]) -> bool:
    kind = item.get("type")
    return kind == "item_reference" or (not kind and "id" in item and "role" not in item)


def _may_be_stored(item: dict[str, Any]) -> bool:
    essence = _ESSENCE.get(str(item.get("type")))
    return type(item.get("id")) is str and not item.get(essence) if essence else _is_reference(item)
