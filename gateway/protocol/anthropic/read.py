"""A Messages reply into events."""

from typing import Any

from msgspec.structs import replace

from gateway.protocol import failures, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Citation, Cited, Reasoning, Searched, Source, Stop, Text, Unknown, Usage
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_STOPS: dict[str, Stop] = {
    # No other format can say "send this again to go on"; a cut-off reply is the nearest.
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn", "compaction"), "length"),
    **dict.fromkeys(("schema_enforcement_failed", "server_timeout"), "failed"),
    "refusal": "refusal",
}
_UNLISTED = ("compaction", "advisor_message")


class MessagesReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._open: dict[Any, Json] = {}  # each open block, with what its deltas have added
        self._searches: dict[str, Json] = {}

    def feed(self, payload: Json) -> None:
        match payload.get("type"):
            case "content_block_delta":
                self._delta(payload["index"], payload["delta"])
            case "content_block_start":
                self._start(payload["index"], payload["content_block"])
            case "content_block_stop":
                self._stop(payload["index"])
            case "message_start":
                usage.merge_counts(self.counts, payload["message"].get("usage") or {})
            case "message_delta":
                self._finish(payload.get("delta") or {}, payload.get("usage") or {})
            case "message_stop":
                self._finish({} if self.stop else {"stop_reason": "end_turn"}, {})
                self.ended = True
            case "error" | None if payload.get("error"):
                raise failures.error_in(payload)

    def whole(self, body: Json) -> None:
        if body.get("error"):
            raise failures.error_in(body)
        for index, block in enumerate(body["content"]):
            self._start(index, block)
            self._stop(index)
        self._finish({**body, "stop_reason": body.get("stop_reason") or "end_turn"}, body.get("usage") or {})
        body["stop_reason"] = "tool_use" if self._calls_end_it(body) else body.get("stop_reason")
        self.ended = True

    def reported(self) -> Reported:
        reported = _report(self.counts)
        # Compaction and advisor passes are charged, yet left out of the totals.
        extras = [_report(step).usage for step in self.counts.get("iterations") or () if step.get("type") in _UNLISTED]
        total = Usage()
        for extra in extras:
            total = usage.add(total, extra)
        return replace(reported, unlisted=total) if extras else reported

    def _start(self, index: Any, block: Json) -> None:
        self.blocks.close_all()
        self._open[index] = {**block, "start": self.blocks.visible, "citations": list(block.get("citations") or ())}
        match block["type"]:
            case "text":
                self.blocks.open(index, Text(""))
                self.blocks.feed(index, block.get("text") or "")
            case "thinking":
                self.blocks.open(index, Reasoning())
                self.blocks.feed(index, block.get("thinking") or "")
            case "tool_use":
                call = self.calls.admit(block.get("id"), block["name"])
                block["id"], block["name"] = call.id, call.name
                self.blocks.open(index, call)
            case "redacted_thinking" | "web_search_tool_result":
                pass
            case "server_tool_use" if block.get("name") == "web_search":
                pass
            case other:
                self.blocks.note(Unknown(other))

    def _delta(self, index: Any, delta: Json) -> None:
        block = self._open[index]
        match delta["type"]:
            case "text_delta" if index in self.blocks:
                self.blocks.feed(index, delta["text"])
            case "thinking_delta":
                self.blocks.feed(index, delta.get("thinking") or "")
            case "input_json_delta" if index in self.blocks:
                self.blocks.feed(index, delta["partial_json"])
            case "input_json_delta":
                block.setdefault("json", []).append(delta["partial_json"])
            case "signature_delta":
                block["signature"] = (block.get("signature") or "") + delta["signature"]
            case "citations_delta":
                block["citations"].append(delta["citation"])

    def _stop(self, index: Any) -> None:
        block = self._open.pop(index, None)
        if block is None:
            return
        start, citations, pieces = block.pop("start"), block.pop("citations"), block.pop("json", None)
        match block["type"]:
            case "text":
                sources = [Source(c["url"], c.get("title") or "") for c in citations if c.get("url")]
                if sources:
                    self.blocks.note(Cited(tuple(Citation(s, start, self.blocks.visible) for s in sources)))
                if len(sources) < len(citations):
                    self.blocks.note(Unknown("citations"))
                self.blocks.close(index)
            case "thinking":
                block = {
                    "type": "thinking",
                    "thinking": self.blocks.text_of(index),
                    "signature": block.get("signature") or "",
                }
                self.signatures.append(block["signature"] or block["thinking"])
                self.blocks.close(index, seal=self.seal({"blocks": [block]}))
            case "redacted_thinking":
                self.signatures.append(block["data"])
                self.blocks.add(Reasoning("", self.seal({"blocks": [block]})))
            case "tool_use":
                if block.get("input") and index in self.blocks and not self.blocks.has_text(index):
                    self.blocks.feed(index, wire.to_text(block["input"]))
                # With no arguments it stays open: only the stop reason tells an empty call from a cut one.
                if self.blocks.has_text(index):
                    self.blocks.close(index)
            case "server_tool_use" if block.get("name") == "web_search":
                arguments = wire.to_object("".join(pieces or ())) or block.get("input") or {}
                self._searches[block["id"]] = {**block, "input": arguments}
            case "web_search_tool_result":
                self._searched(block)

    def _searched(self, result: Json) -> None:
        use = self._searches.pop(result["tool_use_id"], None)
        found = result["content"] if isinstance(result.get("content"), list) else []
        sources = tuple(Source(page["url"], page.get("title") or "") for page in found if page.get("url"))
        self.blocks.add(Searched(str(use["input"].get("query") or "") if use else "", sources))
        # A search made from inside code execution cannot be replayed without that code's own blocks.
        if use and (use.get("caller") or {}).get("type", "direct") == "direct":
            self.blocks.add(Reasoning("", self.seal({"blocks": [use, result]})))

    def _finish(self, delta: Json, counts: Json) -> None:
        usage.merge_counts(self.counts, counts)
        if reason := delta.get("stop_reason"):
            for index in list(self._open):
                self._stop(index)
            self.stop = _STOPS.get(reason, "stop")
            explanation = (delta.get("stop_details") or {}).get("explanation")
            self.detail = reason if self.stop == "failed" else delta.get("stop_sequence") or explanation
            if self._calls_end_it(delta):
                delta["stop_reason"] = "tool_use"

    def _calls_end_it(self, ending: Json) -> bool:
        return ending.get("stop_reason") == "end_turn" and self.calls.count > 0


def _report(counts: Json) -> Reported:
    """Anthropic's input count leaves out the cache; the split by lifetime may lag behind the total."""
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fresh, read, written = counts.get(names[0]), counts.get(names[1], 0), counts.get(names[2], 0)
    possible = all(count(value) is not None for value in (fresh, read, written))
    return usage.report(
        fresh + read + written if possible else None,
        counts.get("output_tokens"),
        read=read,
        written=written,
        long=(counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        reasoning=(counts.get("output_tokens_details") or {}).get("thinking_tokens"),
        searches=(counts.get("server_tool_use") or {}).get("web_search_requests"),
    )
