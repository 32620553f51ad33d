"""Writes a Responses reply to which the gateway adds state of its own: that it is stored, or a compaction."""

from collections.abc import Sequence

from gateway.protocol.responses.item_ids import UniqueIds
from gateway.protocol.responses.write import ENDINGS, ResponsesWriter
from gateway.protocol.types import Block, Citation, Finish, Reply, Usage
from gateway.protocol.wire import Json


class StatefulWriter(ResponsesWriter):
    """Adds `fields` to every response object. Once the reply is finished, `final` is the last of those objects."""

    def __init__(self, reply: Reply, fields: Json) -> None:
        super().__init__(reply)
        self.final: Json | None = None
        self.compaction: Json | None = None
        self._fields = {"id": self._id, **fields}
        self._ids = UniqueIds(reply.id) if fields.get("store") else None
        self._compaction_is_due = False

    def lead_with(self, compaction: Json, used: Usage) -> None:
        """Put a compaction item before the answer. This format has no place for what making it used."""
        self.compaction, self._compaction_is_due = compaction, True

    def pass_event(self, payload: Json) -> bytes:
        if self._ending is not None:  # an event that `finish` makes of items that have been through here
            return super().pass_event(payload)
        if self.compaction and payload.get("type") in ("response.created", "response.in_progress"):
            return self._begin()
        if self._ids:
            self._ids.in_event(payload)
        if self.compaction and type(payload.get("output_index")) is int:
            payload["output_index"] += 1
        if type(response := payload.get("response")) is dict:
            response |= self._fields
            if payload.get("type") in ENDINGS and response.get("output"):
                response["output"] = self._listed(response["output"])
        return super().pass_event(payload)

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        self.output += [self.compaction] if self.compaction else []
        return super().whole(blocks, citations, finish)

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        self.final = super().pass_whole(body, finish) | self._fields
        if self._ending is None:
            self.final["output"] = self._listed(body.get("output") or [])
        return self.final

    def finished(self, finish: Finish) -> Json:
        self.final = super().finished(finish)
        return self.final

    def _item_events(self, item: Json) -> bytes:
        """The events of a whole item of the gateway's own, at the start of the output."""
        events = ({"type": f"response.output_item.{step}", "output_index": 0} for step in ("added", "done"))
        return b"".join(ResponsesWriter.pass_event(self, event | {"item": item}) for event in events)

    def _listed(self, output: list[Json]) -> list[Json]:
        """A passthrough's final list of items, as the client gets it and as it is stored."""
        if self._ids:
            self._ids.in_output(output)
            streamed = {item["id"]: item["encrypted_content"] for item in self.output if item.get("encrypted_content")}
            for item in output:
                if item["id"] in streamed and not item.get("encrypted_content"):
                    item["encrypted_content"] = streamed[item["id"]]
        return [self.compaction, *output] if self.compaction else output

    def _response(self, status: str, **more: object) -> Json:
        return super()._response(status, **more) | self._fields

    def _begin(self) -> bytes:
        frames = super()._begin()
        if self._compaction_is_due and self.compaction:
            self._compaction_is_due = False
            frames += self._item_events(self.compaction)
        return frames
