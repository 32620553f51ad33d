"""The ids of Responses items: marks for the gateway's own, and a reversible way to make a vendor's unique."""

import re
from typing import Any

from gateway.protocol.wire import Json

OUR_ITEM = "_gateway"  # marks item ids that no vendor issued
_SUFFIX = re.compile(r"_gw[0-9a-f]{28}\d{1,6}$")


def vendors_own(item_id: str) -> str:
    """An id as its vendor issued it. The vendor's encrypted reasoning is valid only under that one."""
    return _SUFFIX.sub("", item_id) if "_gw" in item_id else item_id


class UniqueIds:
    """Renames the items of one passthrough's reply, in place, alike in all of its events.

    Some hosts give every reply's items the same ids, or all items of one reply, or change them between events.
    """

    def __init__(self, reply_id: str) -> None:
        self._reply_id = reply_id
        self._issued: list[tuple[Any, Any, str]] = []  # each item's type, the vendor's id and ours
        self._open: dict[Any, int] = {}  # the position in that list of the latest item at each output index
        self._finished: set[int] = set()

    def in_event(self, payload: Json) -> None:
        kind, index, item = payload.get("type"), payload.get("output_index"), payload.get("item")
        if type(item) is dict:
            position = None if kind == "response.output_item.added" else self._find(index, item.get("id"), item)
            if position is None:
                position = self._open[index] = self._issue(item.get("type"), item.get("id"))
            if kind == "response.output_item.done":
                self._finished.add(position)
            item["id"] = self._name(position, item)
        elif "item_id" in payload:
            if (position := self._find(index, payload["item_id"], None)) is None:
                position = self._open[index] = self._issue(None, payload["item_id"])
            payload["item_id"] = self._issued[position][2]

    def in_output(self, output: list[Json]) -> None:
        """Rename a reply's final list, whose items may have been streamed before."""
        listed = {str(item.get("id")) for item in output}
        waiting: dict[Any, list[int]] = {}
        for position, (kind, own, _) in reversed(list(enumerate(self._issued))):
            waiting.setdefault((kind or "message", str(own) if str(own) in listed else None), []).append(position)
        for item in output:
            kind = item.get("type")
            streamed = waiting.get((kind, str(item.get("id")))) or waiting.get((kind, None))
            item["id"] = self._name(streamed.pop() if streamed else self._issue(kind, item.get("id")), item)

    def _find(self, index: Any, own: Any, item: Json | None) -> int | None:
        """The item that an event is about: the one with its index and id, else with its id, else with its index."""
        at = self._open.get(index)
        if at is not None and item and self._issued[at][0] not in (None, item.get("type")):
            at = None
        if at is not None and self._issued[at][1] == own:
            return at
        unfinished = [position for position in self._open.values() if position not in self._finished]
        named = next((position for position in unfinished if own and self._issued[position][1] == own), None)
        return named if named is not None else at if at in unfinished else None

    def _issue(self, kind: Any, own: Any) -> int:
        position = len(self._issued)
        ours = f"{own}_gw{self._reply_id}{position}" if own else f"item{OUR_ITEM}{self._reply_id}{position}"
        self._issued.append((kind, own, ours))
        return position

    def _name(self, position: int, item: Json) -> str:
        _, own, ours = self._issued[position]
        self._issued[position] = (item.get("type"), own, ours)
        return ours
