"""Reads an upstream's Converse reply into neutral events. A stream's event is an object with its name as one key."""

from typing import Any

from gateway.protocol import failures, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Reasoning, Stop, Text
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), "refusal"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "failed"),
}
_PROMPT = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


class ConverseReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._kinds: dict[Any, str] = {}  # of the open blocks, by index: "text", "reasoning", "call" or "skipped"
        self._signatures: dict[Any, str] = {}
        self._reason = ""

    def feed(self, payload: Json) -> None:
        match payload:
            case {"contentBlockDelta": event}:
                self._delta(event.get("contentBlockIndex"), event["delta"])
            case {"contentBlockStart": event}:
                self._start(event.get("contentBlockIndex"), event["start"])
            case {"contentBlockStop": event}:
                self._stop(event.get("contentBlockIndex"))
            case {"messageStop": event}:
                self._reason = event["stopReason"]
                self._end_if_counted()
            case {"metadata": event}:
                self.counts = event.get("usage") or {"totalTokens": 0}
                self._end_if_counted()
            case {"error": _}:
                raise failures.error_in(payload)

    def whole(self, body: Json) -> None:
        if not isinstance(body.get("output"), dict):
            self.refuse(body)
        for index, block in enumerate(body["output"]["message"]["content"]):
            if "toolUse" in block:
                self._start(index, block)
                self._delta(index, {"toolUse": {"input": wire.to_text(block["toolUse"].get("input") or {})}})
            elif thought := block.get("reasoningContent"):
                self._delta(index, {"reasoningContent": thought.get("reasoningText") or thought})
            elif cited := block.get("citationsContent"):
                self._delta(index, {"text": "".join(piece["text"] for piece in cited.get("content") or ())})
                self.blocks.skip("citation")
            else:
                self._delta(index, block)
            self._stop(index)
        self._reason, self.counts = body.get("stopReason") or "end_turn", body.get("usage") or {}
        self._end()

    def reported(self) -> Reported:
        """The usage so far. Converse's input count leaves out the cache."""
        counts = self.counts
        fresh, read, written = counts.get(_PROMPT[0], -1), counts.get(_PROMPT[1]) or 0, counts.get(_PROMPT[2]) or 0
        possible = all(count(value) is not None for value in (fresh, read, written))
        long = sum(part["inputTokens"] for part in counts.get("cacheDetails") or () if part.get("ttl") == "1h")
        prompt = fresh + read + written if possible else None
        return self.with_extras(usage.report(prompt, counts.get("outputTokens"), read=read, written=written, long=long))

    def _start(self, index: Any, start: Json) -> None:
        use = start.get("toolUse")
        if use and use.get("type") != "server_tool_use":
            self._open(index, "call")
            self.blocks.open(index, self.calls.admit(use.get("toolUseId"), use["name"]))
        elif start:
            self._open(index, "skipped")
            self.blocks.skip("server_tool_use" if use else next(iter(start)))

    def _delta(self, index: Any, delta: Json) -> None:
        if self._kinds.get(index) == "skipped":
            return
        match delta:
            case {"text": text}:
                if self._open(index, "text"):
                    self.blocks.open(index, Text(""))
                self.blocks.feed(index, text)
            case {"toolUse": use} if self._kinds[index] == "call":
                self.blocks.feed(index, use.get("input") or "")
            case {"reasoningContent": {"redactedContent": str(data)}}:
                self.blocks.add(Reasoning("", self.seal({"redacted": data})))
            case {"reasoningContent": thought}:
                if self._open(index, "reasoning"):
                    self.blocks.open(index, Reasoning())
                self.blocks.feed(index, thought.get("text") or "")
                self._signatures[index] = self._signatures.get(index, "") + (thought.get("signature") or "")
            case _:
                self.blocks.skip(next(iter(delta), "block"))

    def _open(self, index: Any, kind: str) -> bool:
        """Note the kind of block at an index, and say whether it is new. Text and reasoning have no start event."""
        if self._kinds.get(index) == kind != "call":
            return False
        for earlier in list(self._kinds):
            self._stop(earlier, blank_call_too=True)
        self._kinds[index] = kind
        return True

    def _stop(self, index: Any, *, blank_call_too: bool = False) -> None:
        if self._kinds.get(index) == "call" and not (blank_call_too or self.blocks.has_text(index)):
            return  # only what follows tells a call with no arguments from one that was cut off
        self._kinds.pop(index, None)
        if signature := self._signatures.pop(index, ""):
            self.blocks.close(index, seal=self.seal({"text": self.blocks.text_of(index), "signature": signature}))
        else:
            self.blocks.close(index)

    def _end_if_counted(self) -> None:
        """End the reply once its stop reason and its usage have both come. A stream that ends sooner was cut."""
        if self._reason and self.counts:
            self._end()

    def _end(self) -> None:
        for index in list(self._kinds):
            self._stop(index)
        self.stop, self.ended = _STOPS.get(self._reason, "stop"), True
        self.detail = self._reason if self.stop in ("failed", "refusal") else None
