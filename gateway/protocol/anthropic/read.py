"""Reads an upstream's Messages reply into neutral events."""

from functools import reduce
from typing import Any

from msgspec.structs import replace

from gateway.protocol import arguments, failures, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.events import source_of
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Citation, Reasoning, Searched, Stop, Text
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_STOPS: dict[str, Stop] = {
    # No other format can say "send this again to go on"; a cut-off reply is the nearest.
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn", "compaction"), "length"),
    **dict.fromkeys(("schema_enforcement_failed", "server_timeout"), "failed"),
    "refusal": "refusal",
}
_UNLISTED = ("compaction", "advisor_message")
_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BLOCK_OF = {
    "text_delta": "text",
    "citations_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "thinking",
}
_TEXT_OF = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class _OpenBlock:
    """An open content block: its start event, and the citations, signature and input that its deltas have added."""

    def __init__(self, block: Json, start: int) -> None:
        self.block = block
        self.start = start
        self.streams = ""  # the type of delta that feeds it
        self.citations: list[Json] = list(wire.members(block, "citations", ("type",)))
        self.signature: list[str] = [block.get("signature") or ""]
        self.input: list[str] = []
        self.names = block.get("id"), block.get("name")  # a call's, as the upstream gave them
        self.withheld = False  # it has an earlier call's id and name, and only its end shows whether it is another


class MessagesReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._open: dict[Any, _OpenBlock] = {}
        self._latest: Any = None
        self._blank_call: _OpenBlock | None = None
        self._started: dict[str, tuple[Any, _OpenBlock]] = {}  # the latest call with each id and name, and its index
        self._uses: dict[str, Json] = {}  # searches that await their results

    def feed(self, payload: Json) -> None:
        match payload.get("type"):
            case "content_block_delta":
                index, delta = payload.setdefault("index", self._latest or 0), payload["delta"]
                if index not in self._open:
                    self._start(index, implied_block(delta))
                block = self._open[index]
                if delta["type"] != block.streams:
                    self._add(block, delta)
                    if block.withheld:
                        payload.clear()
                elif block.streams == "input_json_delta":
                    delta["partial_json"] = self.blocks.feed_arguments(block, delta.get("partial_json") or "")
                else:
                    self.blocks.feed(block, delta.get(_TEXT_OF[block.streams]) or "")
            case "content_block_start":
                index, given = payload.setdefault("index", 0), payload["content_block"]
                if self.calls.count and given["type"] == "tool_use" and self._withholds(index, given):
                    payload.clear()
                else:
                    self._start(index, given)
            case "content_block_stop":
                self._stop(payload.setdefault("index", self._latest or 0))
            case "message_start":
                # A call made from inside code execution comes whole, here.
                self._message(payload["message"])
            case "message_delta":
                self.take_cost(payload)
                self._finish(payload.get("delta") or {}, payload.get("usage") or {})
            case "message_stop":
                self.take_cost(payload)
                self._end()
            case kind if kind == "error" or (kind is None and payload.get("error")):
                raise failures.error_in(payload)

    def whole(self, body: Json) -> None:
        if body.get("error") or not (body.get("content") or isinstance(body.get("content"), list)):
            self.refuse(body)
        body["stop_reason"] = body.get("stop_reason") or "end_turn"
        self._message(body)
        self._end()

    def close(self) -> Stop | None:
        for index in list(self._open) if self.stop else ():
            self._stop(index)
        return super().close()

    def reported(self) -> Reported:
        # A search has run by the time that its result is due. If the turn is paused before that, the next one pays.
        reported = self.with_extras(_report(self.counts), ["search"] * len(self._uses) if self.stop is None else ())
        # Compaction and advisor passes are charged, yet left out of the totals.
        extras = [_report(step).usage for step in self.counts.get("iterations") or () if step.get("type") in _UNLISTED]
        return replace(reported, unlisted=reduce(usage.add, extras)) if extras else reported

    def _message(self, message: Json) -> None:
        self.take_cost(message)
        if type(text := message.get("content")) is str:
            message["content"] = [{"type": "text", "text": text}] if text else []
        if listed := wire.members(message, "content", ("type",)):
            message["content"] = [block for block in listed if self._add_whole(block)]
        self._finish(message, message.get("usage") or {})

    def _add_whole(self, given: Json) -> bool:
        """Read a block that has no deltas. False if it is a call that has come before."""
        if given["type"] == "tool_use" and self.calls.is_repeat(given.get("id"), given["name"], given.get("input")):
            return False
        self._start(None, given)
        self._stop(None)
        return True

    def _withholds(self, index: Any, given: Json) -> bool:
        """Hold back a call whose id and name have come before, since it may be a repeat. False if they have not."""
        block = _OpenBlock(given, self.blocks.visible)
        at, twin = self._twin_of(block)
        if not (twin or self.calls.has_had(*block.names)):
            return False
        if twin and at == index and not (self.blocks.is_complete_call(twin) or twin.block["input"]):
            self._release(at, twin, _stated(given))
        else:
            self._stop(index)
            self._open[index], self._latest, block.withheld = block, index, True
        return True

    def _twin_of(self, block: _OpenBlock) -> tuple[Any, _OpenBlock | None]:
        """The index and block of the open call that began with this one's id and name, if there is one."""
        index, first = self._started.get(str(block.names), (None, None))
        return (index, first) if first and self._open.get(index) is first else (None, None)

    def _stop_withheld(self, index: Any, block: _OpenBlock) -> None:
        text = "".join(block.input) or _stated(block.block)
        at, twin = self._twin_of(block)
        if twin and not twin.block["input"] and text.startswith(self.blocks.text_of(twin)):
            return self._release(at, twin, text)
        if twin:
            self._stop(at)
        if text and not self.calls.is_repeat(*block.names, text):
            self._start(index, opening := {**block.block, "input": {}})
            self.inserted.append({"type": "content_block_start", "index": index, "content_block": opening})
            self._release(index, self._open[index], arguments.mended(text))
            self._stop(index)
        return None

    def _release(self, index: Any, block: _OpenBlock, whole: str = "") -> None:
        """Send the arguments that were held back, or what `whole` adds to those that were sent."""
        if rest := self.blocks.release(block, whole):
            delta = {"type": block.streams, "partial_json": rest}
            self.inserted.append({"type": "content_block_delta", "index": index, "delta": delta})

    def _start(self, index: Any, given: Json) -> None:
        # Hosts forget to stop a block, and interleave calls.
        self._stop(index)
        if (last := self._open.get(self._latest)) and last.block["type"] != "tool_use":
            self._stop(self._latest)
        self.blocks.close(self._blank_call)
        block = self._open[index] = _OpenBlock(given, self.blocks.visible)
        self._latest = index
        match kind := given["type"]:
            case "text" | "thinking":
                block.streams, given[kind] = f"{kind}_delta", given.get(kind) or ""
                self.blocks.open(block, Text("") if kind == "text" else Reasoning())
                self.blocks.feed(block, given[kind])
            case "tool_use":
                call = self.calls.admit(given.get("id"), given["name"])
                given |= {"id": call.id, "name": call.name, "input": arguments.as_object(given.get("input") or {})}
                block.streams = "input_json_delta"
                if block.names[0]:
                    self._started[str(block.names)] = index, block
                self.blocks.open(block, call)
            case "redacted_thinking" | "web_search_tool_result":
                pass
            case "server_tool_use" if given.get("name") == "web_search":
                pass
            case _:
                if kind in ("server_tool_use", "mcp_tool_use"):
                    self.tool_calls.saw("mcp" if kind == "mcp_tool_use" else given.get("name"))
                self.blocks.skip(kind)

    def _add(self, block: _OpenBlock, delta: Json) -> None:
        match delta["type"]:
            case "signature_delta":
                block.signature.append(delta["signature"])
            case "citations_delta":
                block.citations.append(delta["citation"])
            case kind if kind in _TEXT_OF and block.streams:
                raise TypeError("a delta does not suit its block")  # skipping it would leave a hole in the answer
            case "input_json_delta":
                block.input.append(delta["partial_json"])
                self.other_text["tools"].append(str(delta["partial_json"]))
            case "compaction_delta":
                self.other_text["summary"].append(str(delta.get("content") or ""))

    def _stop(self, index: Any) -> None:
        block = self._open.pop(index, None)
        if block is None:
            return
        if block.withheld:
            self._stop_withheld(index, block)
            return
        given = block.block
        self._release(index, block)
        if given["type"] == "tool_use" and index is not None:
            self.calls.is_repeat(*block.names, self.blocks.text_of(block) or given["input"])
        match given["type"]:
            case "text":
                self.blocks.close(block)
                sources = map(source_of, block.citations)
                self.blocks.cite(Citation(source, block.start, self.blocks.visible) for source in sources)
            case "thinking":
                text, signature = self.blocks.text_of(block), "".join(block.signature)
                self.signatures.append(signature or text)
                whole = {"type": "thinking", "thinking": text, "signature": signature}
                self.blocks.close(block, seal=self.seal({"blocks": [whole]}) if text or signature else None)
            case "redacted_thinking":
                self.signatures.append(str(given["data"]))
                self.blocks.add(Reasoning("", self.seal({"blocks": [given]})))
            case "tool_use" if self.blocks.has_text(block):
                self.blocks.close(block)
            case "tool_use" if given["input"]:
                self.blocks.feed(block, _stated(given))
                self.blocks.close(block)
            case "tool_use":
                # It stays open: only what follows tells a call with no arguments from one that was cut off.
                self.blocks.close(self._blank_call)
                self._blank_call = block
            case "server_tool_use" if given.get("name") == "web_search":
                query = wire.to_object("".join(block.input)) or given.get("input") or {}
                self._uses[given["id"]] = {**given, "input": query}
            case "web_search_tool_result":
                self._searched(given)

    def _searched(self, result: Json) -> None:
        use = self._uses.pop(result["tool_use_id"], None)
        found = isinstance(result.get("content"), list)  # otherwise it is an error, which is not charged
        if found:
            self.tool_calls.saw("search")
        sources = tuple(source_of(page) for page in result["content"] if page.get("url")) if found else ()
        self.blocks.add(Searched(str(use["input"].get("query") or "") if use else "", sources))
        # A search made from inside code execution cannot be replayed without that code's own blocks.
        if use and (use.get("caller") or {}).get("type", "direct") == "direct":
            self.blocks.add(Reasoning("", self.seal({"blocks": [use, result]})))

    def _finish(self, ending: Json, counts: Json) -> None:
        # Some hosts repeat the input counters here as zeros.
        blank = self.counts and not any(map(counts.get, _PROMPT))
        usage.merge_counts(self.counts, counts | dict.fromkeys(_PROMPT) if blank else counts)
        if reason := ending.get("stop_reason"):
            self.stop = _STOPS.get(reason, "stop")
            self.detail = reason if self.stop == "failed" else None
            if reason == "stop_sequence" and isinstance(ending.get("stop_sequence"), str):
                self.detail = ending["stop_sequence"]
            if reason == "end_turn" and self.calls.count:
                ending["stop_reason"] = "tool_use"

    def _end(self) -> None:
        self.stop, self.ended = self.stop or "stop", True


def implied_block(delta: Json) -> Json:
    """The empty block to open for a delta whose own block was never started, or was closed by a later one."""
    kind = _BLOCK_OF[delta["type"]]
    return {"type": kind, kind: ""}


def _stated(call: Json) -> str:
    """The arguments in a call's start."""
    given = call.get("input") or ""
    return given if isinstance(given, str) else wire.to_text(given)


def _report(counts: Json) -> Reported:
    """Normalise Anthropic's usage. Its input count excludes the cache, and its split by lifetime may lag the total."""
    fresh, read, written = counts.get(_PROMPT[0], -1), counts.get(_PROMPT[1]) or 0, counts.get(_PROMPT[2]) or 0
    possible = all(count(value) is not None for value in (fresh, read, written))
    return usage.report(
        fresh + read + written if possible else None,
        counts.get("output_tokens"),
        read=read,
        written=written,
        long=(counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        reasoning=(counts.get("output_tokens_details") or {}).get("thinking_tokens"),
        tier=counts.get("speed"),
    )
