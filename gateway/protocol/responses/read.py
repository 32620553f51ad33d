"""A Responses reply into events."""

from typing import Any

from gateway.protocol import failures, openai_shapes, usage
from gateway.protocol.codec import Reader
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Call, Cited, Reasoning, Searched, Source, Text, Unknown
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_TEXT_DELTAS = {"response.output_text.delta": False, "response.refusal.delta": True}
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_CALLS = ("function_call", "custom_tool_call")


class ResponsesReader(Reader):
    """Deltas stream as they come. Whatever they left out is taken from the finished item or the final response."""

    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._calls: dict[Any, Call] = {}
        self._finished: dict[Any, Any] = {}  # the id of each finished item, by its index
        self._text_starts: dict[tuple[Any, Any], int] = {}
        self._summary_at: dict[Any, Any] = {}
        self._searches = 0
        self._counted_searches: Any = None

    def feed(self, payload: Json) -> None:
        kind, index = payload.get("type"), payload.get("output_index", 0)
        if kind in _TEXT_DELTAS:
            self._text(index, payload.get("content_index", 0), payload["delta"], _TEXT_DELTAS[kind])
        elif kind in _REASONING_DELTAS:
            self._reasoning(index, (kind, payload.get("summary_index")), payload["delta"])
        elif kind == "response.function_call_arguments.delta" and index in self.blocks:
            self.blocks.feed(index, payload["delta"])
        elif kind == "response.output_item.added":
            self._added(index, payload["item"])
        elif kind == "response.output_item.done":
            self._done(index, payload["item"])
        elif kind in _ENDINGS:
            self.whole({"status": kind.partition(".")[2], **payload["response"]})
        elif kind == "error" or (kind is None and payload.get("error")):
            raise failures.error_in(payload)

    def whole(self, body: Json) -> None:
        usage.merge_counts(self.counts, body.get("usage") or {})
        status = body.get("status") or "completed"
        if body.get("error") or status not in ("completed", "incomplete", "done"):
            raise failures.error_in(body if body.get("error") else f"the response's status is {status}")
        # Some hosts number the final list differently from their events, so a streamed item is found by its id.
        streamed = {item_id: index for index, item_id in self._finished.items() if item_id}
        for position, item in enumerate(body.get("output") or ()):
            in_place = self._finished.get(position, position) == item.get("id")
            self._done(position if in_place else streamed.get(item.get("id"), position), item)
        self._counted_searches = ((body.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
        reason = (body.get("incomplete_details") or {}).get("reason")
        self.stop = "stop" if status != "incomplete" else "refusal" if reason == "content_filter" else "length"
        self.ended = True

    def reported(self) -> Reported:
        counts = self.counts
        cache = counts.get("input_tokens_details") or {}
        searches = (
            self._counted_searches,
            (counts.get("server_side_tool_usage_details") or {}).get("web_search_calls"),
            (counts.get("server_tool_use_details") or {}).get("web_search_requests"),
            self._searches,
        )
        return usage.report(
            counts.get("input_tokens"),
            counts.get("output_tokens"),
            read=cache.get("cached_tokens"),
            written=cache.get("cache_write_tokens"),
            long=(cache.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens"),
            reasoning=(counts.get("output_tokens_details") or {}).get("reasoning_tokens"),
            searches=next(found for found in searches if found is not None),
        )

    def _text(self, index: Any, position: Any, text: str, refusal: bool) -> None:
        key = (index, position)
        if key not in self.blocks:
            self.blocks.close((index, position - 1))
            self._text_starts.setdefault(key, self.blocks.visible)
            self.blocks.open(key, Text("", refusal=refusal))
        self.blocks.feed(key, text)

    def _reasoning(self, index: Any, section: Any, text: str) -> None:
        if index not in self.blocks:
            self.blocks.open(index, Reasoning())
        if self._summary_at.setdefault(index, section) != section:
            self._summary_at[index], text = section, "\n\n" + text
        self.blocks.feed(index, text)

    def _added(self, index: Any, item: Json) -> None:
        if item.get("type") not in _CALLS or not item.get("name"):
            return
        if index not in self._calls:
            self._calls[index] = self.calls.admit(item.get("call_id"), item["name"])
            self.blocks.open(index, self._calls[index])
        item["call_id"], item["name"] = self._calls[index].id, self._calls[index].name

    def _done(self, index: Any, item: Json) -> None:
        self._added(index, item)
        if item.get("type") == "function_call" and not item.get("arguments") and item.get("status") != "incomplete":
            item["arguments"] = self.blocks.text_of(index) or "{}"
        if index in self._finished:
            return
        self._finished[index] = item.get("id")
        match item.get("type"):
            case "message":
                self._message(index, item)
            case "function_call" | "custom_tool_call":
                sent, whole = self.blocks.text_of(index), item.get("arguments") or item.get("input") or ""
                self.blocks.feed(index, whole[len(sent) :] if whole.startswith(sent) else "")
                self.blocks.close(index, cut=item.get("status") == "incomplete")
            case "reasoning":
                if index not in self.blocks:
                    parts = item.get("summary") or item.get("content") or ()
                    self._reasoning(index, None, "\n\n".join(part.get("text") or "" for part in parts))
                if item.get("encrypted_content"):
                    self.signatures.append(item["encrypted_content"])
                replayable = item.get("encrypted_content") or item.get("content")
                self.blocks.close(index, seal=self.seal({"item": dict(item)}) if replayable else None)
            case "web_search_call":
                self._searched(item)
            case other:
                self.blocks.note(Unknown(str(other)))

    def _message(self, index: Any, item: Json) -> None:
        for position, part in enumerate(item.get("content") or ()):
            key, refusal = (index, position), part.get("type") == "refusal"
            if key not in self._text_starts:
                self._text(index, position, part.get("refusal" if refusal else "text") or "", refusal)
            notes = part.get("annotations") or []
            cited = [
                openai_shapes.read_citation(n, self._text_starts[key]) for n in notes if n.get("type") == "url_citation"
            ]
            if cited:
                self.blocks.note(Cited(tuple(cited)))
            if len(cited) < len(notes):
                self.blocks.note(Unknown("annotations"))
        for key in [key for key in self._text_starts if key[0] == index]:
            self.blocks.close(key)

    def _searched(self, item: Json) -> None:
        action = item.get("action") or {}
        if action.get("type", "search") == "search":
            self._searches += 1
        query = action.get("query") or next(iter(action.get("queries") or ()), "") or action.get("url") or ""
        sources = tuple(Source(s["url"], s.get("title") or "") for s in action.get("sources") or () if s.get("url"))
        self.blocks.add(Searched(str(query), sources))
        self.blocks.add(Reasoning("", self.seal({"item": dict(item)})))
