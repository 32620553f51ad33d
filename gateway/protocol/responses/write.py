"""Events into a Responses reply."""

from collections.abc import Sequence

from gateway.protocol import fields, openai_shapes, seals, sse, wire
from gateway.protocol.codec import Writer
from gateway.protocol.errors import OVERFLOW, GatewayError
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
    Searched,
    Start,
    Text,
    Usage,
)
from gateway.protocol.wire import Json, present

OUR_ITEM = "_gateway"  # marks item ids that no vendor issued
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
_ENDINGS = ("response.completed", "response.incomplete", "response.done")


class ResponsesWriter(Writer):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self.output: list[Json] = []
        self._id = f"resp_{reply.id}"
        self._began = False
        self._sequence = -1
        self._block: Block | None = None
        self._where: Json = {}  # what places an event in the open item
        self._has_summary = False
        self._ended_text: Text | None = None  # stays open for citations that follow it
        self._citations: list[Citation] = []
        self._offset = 0  # of the open text in the whole answer
        self._ending: Json | None = None  # a relay's last event

    def write(self, event: Event) -> bytes:
        match event:
            case Delta(text):
                return self._delta(text)
            case Start(block):
                return self._begin() + self._end_text() + self._start(block)
            case End(Text() as text):
                self._ended_text = text
            case End(block):
                return self._end(block)
            case Cited(citations):
                self._citations += citations
        return b""

    def relay(self, payload: Json) -> bytes:
        kind = payload.get("type")
        if kind is None or (kind == "response.created" and self._began):
            return b""
        if isinstance(response := payload.get("response"), dict):
            if not self._began and kind == "response.created":
                self._began, self._id = True, response.get("id") or self._id
            response |= {"id": self._id, "model": self.model}
        if kind in _ENDINGS:
            self._ending = payload
            return b""
        if kind == "response.output_item.done":
            self.output.append(payload["item"])
        return self._begin() + self._frame(payload)

    def finish(self, finish: Finish) -> bytes:
        closing = self._begin() + self._end_text()
        response = self.relay_whole(self._ending["response"], finish) if self._ending else self.finished(finish)
        response["output"] = response.get("output") or self.output
        kind = "response.incomplete" if finish.stop in _INCOMPLETE else "response.completed"
        return closing + self._frame({**(self._ending or {}), "type": kind, "response": response})

    def ping(self) -> bytes:
        # Codex does not count comments.
        return self._begin() or self.event("in_progress", response=self._response("in_progress"))

    def fail(self, error: GatewayError) -> bytes:
        body = openai_shapes.error_body(error)["error"]
        if error.status == 400 and error.code != OVERFLOW:
            body["code"] = "invalid_prompt"  # the one code on which Codex stops and shows the message
        if error.retry_after:
            body["message"] += f" Please try again in {error.retry_after}s."
        failed = self._response("failed", error={"code": body["code"] or "server_error", "message": body["message"]})
        # The SDK raises on the first of these; Codex reads only the second.
        return self._begin() + self._frame({"type": "error", "error": body}) + self.event("failed", response=failed)

    def streams_error(self, error: GatewayError) -> bool:
        return error.code == OVERFLOW

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        self._citations = list(citations)
        for block in blocks:
            self.output.append(self._item(block, done=True))
        return self.finished(finish)

    def relay_whole(self, body: Json, finish: Finish) -> Json:
        given = body.get("usage") or {}
        complete = all(
            type(given.get(name)) is int and given[name] >= 0
            for name in ("input_tokens", "output_tokens", "total_tokens")
        )
        return {**body, "model": self.model, "usage": given if complete else usage_field(finish.usage)}

    def finished(self, finish: Finish) -> Json:
        reason = _INCOMPLETE.get(finish.stop)
        return self._response(
            "incomplete" if reason else "completed",
            output=self.output,
            incomplete_details={"reason": reason} if reason else None,
            usage=usage_field(finish.usage),
        )

    def event(self, kind: str, **content: object) -> bytes:
        return self._frame({"type": f"response.{kind}", **content})

    def _frame(self, payload: Json) -> bytes:
        self._sequence += 1
        payload["sequence_number"] = self._sequence
        return sse.named(payload)

    def _response(self, status: str, **more: object) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.reply.created,
            "status": status,
            "model": self.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": self.reply.request.parallel_calls is not False,
            "store": False,
            **more,
        }

    def _begin(self) -> bytes:
        if self._began:
            return b""
        self._began = True
        return b"".join(self.event(kind, response=self._response("in_progress")) for kind in ("created", "in_progress"))

    def _start(self, block: Block) -> bytes:
        item = self._item(block, done=False)
        self._block, self._has_summary = block, False
        self._where = {"item_id": item["id"], "output_index": len(self.output)}
        frames = self.event("output_item.added", output_index=len(self.output), item=item)
        if isinstance(block, Text):
            self._where["content_index"] = 0
            frames += self.event("content_part.added", **self._where, part=_text_part(block, []))
        return frames

    def _delta(self, text: str) -> bytes:
        block = self._block
        if isinstance(block, Text):
            if block.refusal:
                return self.event("refusal.delta", **self._where, delta=text)
            return self.event("output_text.delta", **self._where, delta=text, logprobs=[])
        if isinstance(block, Call):
            # The other kinds must be unwrapped from their JSON, so they wait until they are whole.
            return (
                self.event("function_call_arguments.delta", **self._where, delta=text)
                if block.kind == "function"
                else b""
            )
        opening = b""
        if not self._has_summary:
            self._has_summary, self._where["summary_index"] = True, 0
            opening = self.event(
                "reasoning_summary_part.added", **self._where, part={"type": "summary_text", "text": ""}
            )
        return opening + self.event("reasoning_summary_text.delta", **self._where, delta=text)

    def _end_text(self) -> bytes:
        text, self._ended_text = self._ended_text, None
        return self._end(text) if text else b""

    def _end(self, block: Block) -> bytes:
        item, where, frames = self._item(block, done=True), self._where, []
        if isinstance(block, Text):
            part = item["content"][0]
            for position, note in enumerate(part.get("annotations", ())):
                frames.append(
                    self.event("output_text.annotation.added", **where, annotation_index=position, annotation=note)
                )
            if block.refusal:
                frames.append(self.event("refusal.done", **where, refusal=block.text))
            else:
                frames.append(self.event("output_text.done", **where, text=block.text, logprobs=[]))
            frames.append(self.event("content_part.done", **where, part=part))
        elif isinstance(block, Reasoning) and self._has_summary:
            frames.append(self.event("reasoning_summary_text.done", **where, text=block.text))
            frames.append(self.event("reasoning_summary_part.done", **where, part=item["summary"][0]))
        elif item["type"] == "function_call":
            frames.append(
                self.event("function_call_arguments.done", **where, name=item["name"], arguments=item["arguments"])
            )
        elif item["type"] == "custom_tool_call":
            frames.append(self.event("custom_tool_call_input.delta", **where, delta=item["input"]))
            frames.append(self.event("custom_tool_call_input.done", **where, input=item["input"]))
        frames.append(self.event("output_item.done", output_index=len(self.output), item=item))
        self.output.append(item)
        return b"".join(frames)

    def _item(self, block: Block, *, done: bool) -> Json:
        suffix = f"{OUR_ITEM}{self.reply.id}{len(self.output)}"
        status = "completed" if done else "in_progress"
        if isinstance(block, Text):
            content = [_text_part(block, self._annotations(block))] if done else []
            return {"id": f"msg{suffix}", "type": "message", "role": "assistant", "status": status, "content": content}
        if isinstance(block, Reasoning):
            summary = [{"type": "summary_text", "text": block.text}] if block.text else []
            return present(
                id=f"rs{suffix}",
                type="reasoning",
                summary=summary,
                encrypted_content=seals.wrap(block) if done else None,
            )
        if isinstance(block, Searched):
            action = {
                "type": "search",
                "query": block.query,
                "sources": [{"type": "url", "url": s.url} for s in block.sources],
            }
            return {"id": f"ws{suffix}", "type": "web_search_call", "status": status, "action": action}
        return _call_item(block, suffix, done)

    def _annotations(self, text: Text) -> list[Json]:
        start, self._offset = self._offset, self._offset + len(text.text)
        cited = [c for c in self._citations if c.start < self._offset]
        self._citations = [c for c in self._citations if c.start >= self._offset]
        return [{"type": "url_citation", **openai_shapes.write_citation(citation, start)} for citation in cited]


def _text_part(text: Text, annotations: list[Json]) -> Json:
    if text.refusal:
        return {"type": "refusal", "refusal": text.text}
    return {"type": "output_text", "text": text.text, "annotations": annotations, "logprobs": []}


def _call_item(call: Call, suffix: str, done: bool) -> Json:
    """The call in the form in which its tool was declared; Codex aborts any other."""
    arguments = wire.to_object(call.arguments) if done else {}
    status = "in_progress" if not done else "incomplete" if arguments is None else "completed"
    if call.kind == "search":
        item = {"id": f"tsc{suffix}", "type": "tool_search_call", "execution": "client", "arguments": arguments or {}}
        return {**item, "call_id": call.id, "status": status}
    named = present(call_id=call.id, name=call.name, namespace=call.namespace or None, status=status)
    if call.kind == "custom":
        return {
            "id": f"ctc{suffix}",
            "type": "custom_tool_call",
            **named,
            "input": fields.unwrap_free_text(call.arguments),
        }
    return {"id": f"fc{suffix}", "type": "function_call", **named, "arguments": call.arguments}


def usage_field(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.written},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
