"""Reads an upstream's Responses reply into neutral events."""

from typing import Any

from msgspec.structs import replace

from gateway.protocol import arguments, failures, openai_shapes, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.events import source_of
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Call, Media, Reasoning, Searched, Stop, Text
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")
_REASONING_DELTAS = (
    "response.reasoning_summary_text.delta",
    "response.reasoning_text.delta",
    "response.reasoning.delta",
)
_TEXT_DONE = "response.output_text.done"
_ITEM_DONE = "response.output_item.done"
_RUN_BY_HOST = "xs_"  # xAI shows the searches that it ran on X as custom calls with such ids
_CALLS = ("function_call", "custom_tool_call")


class _Item:
    """What has been read of one output item. Its block's key is the item itself."""

    def __init__(self, kind: Any, item_id: Any, position: int = -1) -> None:
        self.kind = kind
        self.id = item_id
        self.position = position  # among the streamed items: the `output_index` that a passthrough's client sees
        self.announced: Json = {}  # the item as it was added
        # Some hosts change the id on every event, and clients match by it. Other kinds' ids may be tied to their state.
        self.lasting_id = item_id if kind in ("message", *_CALLS) else None
        self.where: Json = {}  # the fields by which a call's streamed events name it
        self.done = self.hosted = False
        self.call: Call | None = None
        self.section: Any = None  # the part that the open block is fed from
        self.start = 0  # where a message begins in the whole answer
        self.sent = 0  # and how many of its characters have come
        self.arguments = ""  # a call's arguments, once they are whole
        # The arguments of a call with an earlier one's id and name. Only its end shows whether it is another.
        self.withheld: list[str] | None = None
        self.is_repeat = False

    @property
    def tool(self) -> Any:
        """The name of the vendor-run tool that this is a call of, if it is one."""
        return "x_search" if self.hosted else self.kind


class ResponsesReader(Reader):
    """Streams deltas as they come, and takes whatever they left out from the finished item or the final response."""

    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._items: list[_Item] = []
        self._at: dict[Any, _Item] = {}  # the latest at each index, since some hosts give all items the same one
        self._named: dict[Any, _Item] = {}  # by id; under None, the latest of all
        self._tier: Any = None

    def feed(self, payload: Json) -> None:
        kind, index = payload.get("type"), payload.get("output_index")
        item: _Item | None = None
        if kind == "response.output_text.delta" or kind == "response.refusal.delta":
            item = self._open(index, "message", payload.get("item_id"))
            self._text(item, payload.get("content_index") or 0, payload["delta"], kind == "response.refusal.delta")
        elif kind in _REASONING_DELTAS:
            item = self._open(index, "reasoning", payload.get("item_id"))
            self._reasoning(item, (kind, payload.get("summary_index")), payload["delta"])
        elif kind == "response.function_call_arguments.delta" or kind == "response.function_call_arguments.done":
            item = self._open(index, "function_call", payload.get("item_id"))
            if item.call and "delta" in payload:
                payload["delta"] = self.blocks.feed_arguments(item, payload["delta"])
                item.where = item.where or {"item_id": item.lasting_id, "output_index": item.position}
            elif item.call and not item.arguments:
                item.arguments = self._complete(item, arguments.mended(payload.get("arguments") or ""))
                payload["arguments"] = item.arguments
            elif item.withheld is not None:
                item.withheld += [payload.get("delta") or ("" if item.withheld else payload.get("arguments") or "")]
                return payload.clear()
        elif kind == "response.output_item.added" and (given := payload.get("item")):
            item = self._named.get(given.get("id") or "")
            if not item or item.done or given != item.announced or self.blocks.has_text(item):
                item = self._new(index, given.get("type"), given.get("id"))
                item.announced = dict(given)
            if item.kind == "function_call" and self.calls.has_had(given.get("call_id"), given.get("name")):
                item.withheld = []
                return payload.clear()
            self._register_call(item, given)
        elif kind == _ITEM_DONE and (given := payload.get("item")):
            last = self._at.get(index)
            repeated = last and last.done and (last.kind, last.id) == (given.get("type"), given.get("id"))
            item = last if last and repeated else self._open(index, given.get("type"), given.get("id"))
            if not self._done(item, given):
                return payload.clear()
        elif kind in _ENDINGS:
            self.take_cost(payload)
            payload["response"].setdefault("status", kind.partition(".")[2])
            self._final(payload["response"])
            if self.stop == "stop":
                self._finish_unfinished()
        elif kind == "error" or (kind in (None, "response.error") and payload.get("error")):
            raise failures.error_in(payload)
        elif kind == "response.image_generation_call.partial_image":
            self.blocks.skip("partial_image")  # it is content, so a passthrough sends it on at once
        elif type(payload.get("delta")) is str and kind != "response.audio.delta":
            self.other_text[kind].append(payload["delta"])
        else:
            self.take_cost(payload)
            if type(payload.get("response")) is dict:
                self.take_cost(payload["response"])
        if item is None and (index is not None or "item_id" in payload):
            item = self._about(index, payload)
        if item:
            payload["output_index"] = item.position
            if item.lasting_id and "item_id" in payload:
                payload["item_id"] = item.lasting_id
        return None

    def whole(self, body: Json) -> None:
        wire.members(body, "output", ("type",))
        if not isinstance(body.get("output"), list) and body.get("status") != "incomplete":
            self.refuse(body)
        self._final(body)

    def reported(self) -> Reported:
        running = [item.tool for item in self._items if not item.done and self.stop is None]
        return self.with_extras(openai_shapes.read_tokens(self.counts, self._tier), running)

    def _final(self, response: Json) -> None:
        self.take_cost(response)
        self.tool_calls.read_counters(response.get("tool_usage"))
        usage.merge_counts(self.counts, response.get("usage") or {})
        status = response.get("status") or "completed"
        if response.get("error") or status not in ("completed", "incomplete", "done"):
            raise failures.error_in(response if response.get("error") else f"the response's status is {status}")
        reason = (response.get("incomplete_details") or {}).get("reason")
        stop: Stop = "stop" if status != "incomplete" else "refusal" if reason == "content_filter" else "length"
        output = wire.members(response, "output", ("type",)) or []
        # Hosts number the final list differently from their events, and some change the ids as well.
        listed = {(given.get("type"), given.get("id")) for given in output}
        waiting: dict[Any, list[_Item]] = {}
        for item in reversed(self._items):
            waiting.setdefault((item.kind, item.id) if (item.kind, item.id) in listed else item.kind, []).append(item)
        kept = []
        for given in output:
            kind = given.get("type")
            streamed = waiting.get((kind, given.get("id"))) or waiting.get(kind)
            if stop == "length" and given is output[-1] and kind in _CALLS and not given.get("status"):
                given["status"] = "incomplete"
            if self._done(streamed.pop() if streamed else _Item(kind, given.get("id")), given):
                kept.append(given)
        output[:] = kept
        self.stop, self.ended, self._tier = stop, True, response.get("service_tier")

    def _about(self, index: Any, payload: Json) -> _Item | None:
        """The item of any other event. The end of a text may be the only event that has the text."""
        item, item_id = self._at.get(index), payload.get("item_id")
        if item_id and (item is None or item.done):
            item = self._named.get(item_id) or item
        if item is None:
            payload["output_index"] = len(self._items)  # it is yet to be added
        elif item.kind == "message" and not (item.sent or item.done) and payload.get("type") == _TEXT_DONE:
            self._text(item, payload.get("content_index") or 0, payload.get("text") or "", False)
        return item

    def _finish_unfinished(self) -> None:
        """End the messages and calls that a complete response has left open. Codex reads only finished items."""
        for item in list(self._items):
            if item.done or not (item in self.blocks or item.withheld) or item.kind not in ("message", "function_call"):
                continue
            given = {"type": item.kind, "id": item.id, **item.announced, "status": "completed"}
            if item.call:
                has_deltas = self.blocks.has_text(item) or self.blocks.is_holding(item)
                given["arguments"] = "" if has_deltas else given.get("arguments")
            elif item.kind == "message":
                part = {"type": "output_text", "text": self.blocks.text_of(item), "annotations": []}
                given |= {"role": "assistant", "content": [part]}
            if self._done(item, given):
                self.inserted.append({"type": _ITEM_DONE, "output_index": item.position, "item": given})

    def _open(self, index: Any, kind: Any, item_id: Any) -> _Item:
        """Find or create the unfinished item that an event is about. Some hosts misnumber deltas, or give no index."""
        item = self._at.get(index)
        if item is None or item.kind != kind or item.done:
            item = self._named.get(item_id)
        return item if item and item.kind == kind and not item.done else self._new(index, kind, item_id)

    def _new(self, index: Any, kind: Any, item_id: Any) -> _Item:
        item = self._at[index] = self._named[item_id] = self._named[None] = _Item(kind, item_id, len(self._items))
        self._items.append(item)
        return item

    def _text(self, item: _Item, section: Any, text: str, refusal: bool) -> None:
        if section != item.section:
            item.section, item.start = section, item.start if item.sent else self.blocks.visible
            self.blocks.open(item, Text("", refusal=refusal))
        self.blocks.feed(item, text)
        item.sent += len(text)

    def _reasoning(self, item: _Item, section: Any, text: str) -> None:
        if item.section is None:
            self.blocks.open(item, Reasoning())
        elif section != item.section and self.blocks.has_text(item):
            text = "\n\n" + text
        item.section = section
        self.blocks.feed(item, text)

    def _register_call(self, item: _Item, given: Json) -> None:
        if item.kind == "custom_tool_call" and str(given.get("call_id")).startswith(_RUN_BY_HOST):
            item.hosted = True
        if item.hosted or item.kind not in _CALLS or not (item.call or given.get("name")):
            return
        if item.call is None:
            item.call = self.calls.admit(given.get("call_id"), given["name"])
            # Only a passthrough declares tools in these forms, and its client needs its calls in them.
            form = {"namespace": str(given["namespace"])} if given.get("namespace") else {}
            self.blocks.open(item, replace(item.call, **form, **({"kind": "custom"} if "custom" in item.kind else {})))
        given["call_id"], given["name"] = item.call.id, item.call.name
        if item.kind == "function_call" and type(given.get("arguments")) is not str:
            given["arguments"] = wire.to_text(given["arguments"]) if given.get("arguments") else ""

    def _complete(self, item: _Item, whole: str) -> str:
        """Send what the deltas left out of a call's arguments, and return all that has been sent."""
        is_sound = not self.blocks.is_holding(item) or wire.to_object(whole) is not None
        if (rest := self.blocks.release(item, whole if is_sound else "")) and item.where:
            self.inserted.append({"type": "response.function_call_arguments.delta", **item.where, "delta": rest})
        return self.blocks.text_of(item)

    def _done(self, item: _Item, given: Json) -> bool:
        """Read a finished item. False if it is a call that has come before, and is to be left out."""
        if item.kind == "function_call" and not item.done:
            if item.withheld and not given.get("arguments"):
                given["arguments"] = "".join(item.withheld)
            stated = given.get("arguments") or self.blocks.text_of(item)
            if self.calls.is_repeat(given.get("call_id"), given.get("name"), stated) and item.call is None:
                item.done = item.is_repeat = True
                if self._items and self._items[-1] is item:
                    self._items.pop()
        if not item.is_repeat:
            self._read_item(item, given)
        return not item.is_repeat

    def _read_item(self, item: _Item, given: Json) -> None:
        self._register_call(item, given)
        cut = given.get("status") == "incomplete"
        if item.call and item.kind == "function_call":
            stated = arguments.mended(given["arguments"])
            item.arguments = item.arguments if item.done else self._complete(item, stated)
            if not stated.strip() or (wire.to_object(stated) is None and wire.to_object(item.arguments) is not None):
                stated = item.arguments or ("" if cut else "{}")
            given["arguments"] = stated
        if item.kind == "message":
            if type(text := given.get("content")) is str:
                given["content"] = [{"type": "output_text", "text": text, "annotations": []}]
            for part in wire.members(given, "content", ("text", "refusal")):
                wire.members(part, "annotations", ("type",))
        if given.get("encrypted_content"):
            self.signatures.append(str(given["encrypted_content"]))  # the final list's copy may differ
        given_id = given.get("id")
        if item.lasting_id:
            given["id"] = item.lasting_id
        if item.done:
            return
        item.done, item.id = True, given_id
        # Opening a page and looking through one are free parts of a search.
        is_free = item.kind == "web_search_call" and (given.get("action") or {}).get("type", "search") != "search"
        if given.get("status") != "failed" and not is_free:
            self.tool_calls.saw(item.tool)
        match item.kind:
            case "message":
                self._message(item, given)
            case "function_call" | "custom_tool_call" if not item.hosted:
                if item.call is None:
                    raise failures.UpstreamError("server", "a tool call came without a name")
                if item.kind == "custom_tool_call":
                    self._complete(item, wire.to_text({"input": given.get("input")}))
                    self.other_text.pop("response.custom_tool_call_input.delta", None)
                self.blocks.close(item, cut=cut)
            case "reasoning":
                if not self.blocks.has_text(item):
                    parts = wire.members(given, "summary", ("text",)) or wire.members(given, "content", ("text",))
                    self._reasoning(item, (), "\n\n".join(part.get("text") or "" for part in parts))
                replayable = given.get("encrypted_content") or given.get("content")
                self.blocks.close(item, seal=self.seal({"item": dict(given)}) if replayable else None)
            case "web_search_call":
                self._searched(given)
            case "image_generation_call" if given.get("result"):
                self.add_media(Media(f"image/{given.get('output_format') or 'png'}", given["result"]), item.kind)
            case other:
                self.blocks.skip(other)

    def _message(self, item: _Item, given: Json) -> None:
        parts = given.get("content") or []
        # A host may stream other parts than it lists, so what is missing is the text beyond all that was sent.
        sent, offset, citations = item.sent, item.start if item.sent else self.blocks.visible, []
        for section, part in enumerate(parts):
            refusal = part.get("type") == "refusal"
            text = part.get("refusal" if refusal else "text") or ""
            if len(text) > sent:
                self._text(item, section, text[max(sent, 0) :], refusal)
            notes = part.get("annotations") or []
            cited = [openai_shapes.read_citation(note, offset) for note in notes if note.get("type") == "url_citation"]
            if len(cited) < len(notes):
                self.blocks.skip("annotations")
            sent, offset = sent - len(text), offset + len(text)
            citations += cited
        self.blocks.close(item)
        self.blocks.cite(citations)

    def _searched(self, given: Json) -> None:
        action = given.get("action") or {}
        query = action.get("query") or next(iter(action.get("queries") or ()), "") or action.get("url") or ""
        sources = tuple(source_of(page) for page in action.get("sources") or () if page.get("url"))
        self.blocks.add(Searched(str(query), sources))
        self.blocks.add(Reasoning("", self.seal({"item": dict(given)})))
