"""Stored items as the API lists them: in pages, each item with an id of its own and in its full form."""

from collections.abc import Sequence

from gateway.conversations import items, references
from gateway.conversations.items import Item, Row
from gateway.protocol import wire
from gateway.protocol.responses.item_ids import OUR_ITEM
from gateway.protocol.wire import Json


class Listing:
    """One response's input or one conversation. A client may have given several items one id; the first keeps it."""

    def __init__(self, user_id: int, rows: Sequence[Row]) -> None:
        self._user_id = user_id
        self._by_name: dict[str, Row] = {}
        self._renamed: dict[Row, str] = {}
        for row in rows:
            name = row.name
            if name in self._by_name:
                self._renamed[row] = f"item{OUR_ITEM}{wire.digest(f'{row.name}:{row.id}')}"
                name = items.name_of(user_id, self._renamed[row])
            self._by_name[name] = row

    def row(self, item_id: str, param: str | None = None) -> Row:
        if row := self._by_name.get(items.name_of(self._user_id, item_id)):
            return row
        raise references.item_not_found(item_id, param)

    def page(self, after: str | None, limit: int, newest_first: bool) -> tuple[list[Row], bool]:
        """A page's rows, and whether more follow."""
        rows = list(self._by_name.values())[:: -1 if newest_first else 1]
        start = rows.index(self.row(after, "after")) + 1 if after else 0
        return rows[start : start + limit], start + limit < len(rows)

    def read(self, rows: Sequence[Row]) -> list[Json]:
        found = items.read(rows)
        return [shown(Item(self._renamed.get(row, found[row].id), found[row].json)) for row in rows if row in found]


def shown(item: Item) -> Json:
    """An item without the short forms that a request allows."""
    given = wire.loads(item.json)
    full = {**given, "id": item.id, "type": given.get("type") or "message"}
    if full["type"] in ("message", "function_call", "function_call_output"):
        full["status"] = given.get("status") or "completed"
    if full["type"] == "message" and isinstance(text := given.get("content"), str):
        is_answer = given.get("role") == "assistant"
        kind = {"type": "output_text", "annotations": []} if is_answer else {"type": "input_text"}
        full["content"] = [{**kind, "text": text}]
    return full


def as_list(data: list[Json], has_more: bool = False) -> Json:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": has_more}
