"""Events into a Chat reply."""

from collections.abc import Sequence

from gateway.protocol import fields, openai_shapes, sse
from gateway.protocol.codec import Writer
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Cited,
    Delta,
    End,
    Event,
    Finish,
    Reasoning,
    Reply,
    Start,
    Text,
    Usage,
)
from gateway.protocol.wire import Json

_REASONS = {"refusal": "content_filter"}
_DONE = b"data: [DONE]\n\n"


class ChatWriter(Writer):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._head = {
            "id": f"chatcmpl-{reply.id}",
            "object": "chat.completion.chunk",
            "created": reply.created,
            "model": self.model,
        }
        self._began = False
        self._field = ""  # where the open block's text goes; empty for a call
        self._streams_call = False
        self._calls = 0
        self._endings: dict[int, Json] = {}  # a relay's finishing chunk for each choice
        self._usage_chunk: Json = {}
        self._argued: dict[tuple[int, int], bool] = {}  # whether each relayed call has had arguments

    def write(self, event: Event) -> bytes:
        match event:
            case Delta(text) if self._field:
                return self._chunk({self._field: text})
            case Delta(text) if self._streams_call:
                return self._chunk({"tool_calls": [{"index": self._calls, "function": {"arguments": text}}]})
            case Start(Call() as call):
                # Free text must be unwrapped from its JSON, so such a call waits until it is whole.
                self._field, self._streams_call = "", call.kind not in ("custom", "raw")
                if self._streams_call:
                    return self._chunk({"tool_calls": [{"index": self._calls, **_call(call)}]})
            case Start(block):
                self._field = _field_of(block)
            case End(Call() as call):
                self._calls += 1
                if not self._streams_call:
                    return self._chunk({"tool_calls": [{"index": self._calls - 1, **_call(call)}]})
            case Cited(citations):
                return self._chunk({"annotations": _annotations(citations)})
        return b""

    def relay(self, payload: Json) -> bytes:
        payload["model"], payload["object"] = self.model, "chat.completion.chunk"
        if payload.get("id"):
            self._head["id"] = payload["id"]
        counts = payload.pop("usage", None)
        choices = payload.get("choices") or []
        if counts:
            self._usage_chunk = {**(self._head if choices else payload), "usage": counts}
        passed = []
        for choice in choices:
            self._began = True
            for call in choice["delta"].get("tool_calls") or ():
                slot = (choice["index"], call["index"])
                self._argued[slot] = self._argued.get(slot) or "custom" in call or bool(call["function"]["arguments"])
            if choice["finish_reason"]:
                self._endings[choice["index"]] = {**payload, "choices": [{**choice, "delta": {}, "logprobs": None}]}
                if not any(choice["delta"].values()):
                    continue
            passed.append({**choice, "finish_reason": None})
        return sse.data({**payload, "choices": passed}) if passed else b""

    def finish(self, finish: Finish) -> bytes:
        if self._endings:
            if finish.stop == "tool_calls" and 0 in self._endings:
                self._endings[0]["choices"][0]["finish_reason"] = "tool_calls"  # a call may follow an early "stop"
            frames = [sse.data(ending) for ending in self._endings.values()]
        else:
            blank = [index for (_, index), argued in self._argued.items() if not argued]
            frames = [self._chunk({"tool_calls": [{"index": i, "function": {"arguments": "{}"}}]}) for i in blank]
            frames.append(self._chunk({}, _REASONS.get(finish.stop, finish.stop)))
        if self.reply.request.wants_usage:
            counts = _usage(finish.usage, self._usage_chunk.get("usage") or {})
            frames.append(sse.data({**self._head, **self._usage_chunk, "choices": [], "usage": counts}))
        return b"".join([*frames, _DONE])

    def ping(self) -> bytes:
        return b": ping\n\n"

    def fail(self, error: GatewayError) -> bytes:
        return sse.data(openai_shapes.error_body(error))

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None}
        for block in blocks:
            if isinstance(block, Call):
                message.setdefault("tool_calls", []).append(_call(block))
            elif isinstance(block, Text | Reasoning) and block.text:
                message[_field_of(block)] = (message.get(_field_of(block)) or "") + block.text
        if citations:
            message["annotations"] = _annotations(citations)
        if message["content"] is None and not message["refusal"] and "tool_calls" not in message:
            message["content"] = ""
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": _REASONS.get(finish.stop, finish.stop),
            "logprobs": None,
        }
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(finish.usage, {})}

    def relay_whole(self, body: Json, finish: Finish) -> Json:
        return {**body, "model": self.model, "usage": _usage(finish.usage, body.get("usage") or {})}

    def _chunk(self, delta: Json, reason: str | None = None) -> bytes:
        if not self._began:
            self._began, delta = True, {"role": "assistant", **delta}
        return sse.data({**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})


def _field_of(block: Block) -> str:
    return "reasoning_content" if not isinstance(block, Text) else "refusal" if block.refusal else "content"


def _call(call: Call) -> Json:
    text = fields.unwrap_free_text(call.arguments) if call.kind in ("custom", "raw") else call.arguments
    if call.kind == "custom":
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}


def _annotations(citations: Sequence[Citation]) -> list[Json]:
    return [{"type": "url_citation", "url_citation": openai_shapes.write_citation(c)} for c in citations]


def _usage(usage: Usage, given: Json) -> Json:
    """The standard fields, over whatever else a relayed upstream reported."""
    counts = {**given, "prompt_tokens": usage.prompt, "completion_tokens": usage.output}
    counts["total_tokens"] = usage.prompt + usage.output
    details = {
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.written},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    for name, ours in details.items():
        theirs = given.get(name) or {}
        if merged := theirs | {key: value for key, value in ours.items() if value or key in theirs or not given}:
            counts[name] = merged
    return counts
