"""Writes a Responses reply for the client, from neutral events or a passthrough's frames."""

from collections.abc import Sequence
from typing import Any

from gateway.protocol import events, fields, openai_shapes, reasoning_state, sse, wire
from gateway.protocol.codec import Writer
from gateway.protocol.errors import OVERFLOW, GatewayError
from gateway.protocol.responses.item_ids import OUR_ITEM
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Cited,
    Delta,
    End,
    Event,
    Finish,
    Media,
    Reasoning,
    Reply,
    Searched,
    Start,
    Text,
    Usage,
)
from gateway.protocol.wire import Json, present

_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
_SEARCH_STEPS = ("in_progress", "searching", "completed")
_PARTS = {"response.output_text.delta": Text(""), "response.refusal.delta": Text("", refusal=True)}
ENDINGS = ("response.completed", "response.incomplete", "response.done")


class ResponsesWriter(Writer):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self.output: list[Json] = []
        self._id = f"resp_{reply.id}"
        self._began = False
        self._sequence = -1
        self._where: Json = {}  # the id and index fields of the open item's events
        self._delta_template: tuple[bytes, bytes] | None = None  # a delta's frame, less its text and sequence number
        self._summary_due = False
        self._texts: list[Text] = []  # the open message. It stays open for more text, and for citations
        self._starts: list[int] = []  # the offset of each message in the whole answer
        self._length = 0
        self._annotations: list[list[Json]] = []  # each message's annotations
        self._ending: Json | None = None  # a passthrough's last event
        self._added: dict[Any, Json] = {}  # a passthrough's items by index, as they were announced
        self._parts: set[tuple[Any, Any]] = set()
        self._done: set[Any] = set()

    def write(self, event: Event) -> bytes:
        if type(event) is Delta:
            if self._delta_template is None:
                return b""
            opening = self._start_summary() if self._summary_due else b""
            self._sequence += 1
            before, after = self._delta_template
            return b"%s%s%s%s%d}\n\n" % (opening, before, sse.encode(event.text), after, self._sequence)
        match event:
            case Start(block) if not self._continues(block):
                return self._begin() + self._end_text() + self._start(block)
            case End(Text() as text):
                self._texts.append(text)
                self._length += len(text.text)
            case End(block):
                return self._end(block)
            case Cited(citations):
                self._cite(citations)
        return b""

    def pass_event(self, payload: Json) -> bytes:
        kind, index = payload.get("type"), payload.get("output_index")
        if kind in _PARTS and (index, payload.get("content_index")) in self._parts:
            self._sequence = payload["sequence_number"] = self._sequence + 1  # fast path: nearly every event
            return b"event: %s\ndata: %s\n\n" % (kind.encode(), sse.encode(payload))
        if kind is None or self._is_surplus(kind, index):
            return b""
        if isinstance(response := payload.get("response"), dict):
            if kind == "response.created":
                self._began, self._id = True, response.get("id") or self._id
                response["output"] = []
            response |= {"id": self._id, "model": self.model}
        if kind in ENDINGS:
            self._ending = payload
            return b""
        return self._begin() + self._missing_openers(kind, index, payload) + self._frame(payload)

    def finish(self, finish: Finish) -> bytes:
        closing = self._begin() + self._end_text()
        response = self.pass_whole(self._ending["response"], finish) if self._ending else self.finished(finish)
        response["output"] = response.get("output") or self.output
        if self._ending and len(self.output) < len(response["output"]):
            closing += self._finish_listed(response["output"])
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
        for block in blocks:
            if not self._continues(block):
                self.output += [self._item(text, done=True) for text in self._take_text()]
                self._note_start(block)
            if isinstance(block, Text):
                self.write(End(block))
            else:
                self.output.append(self._item(block, done=True))
        self.output += [self._item(text, done=True) for text in self._take_text()]
        self._cite(citations)
        return self.finished(finish)

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        status = "incomplete" if finish.stop in _INCOMPLETE else "completed"
        return {**body, "status": status, "model": self.model, "usage": usage_field(finish.usage, body.get("usage"))}

    def finished(self, finish: Finish) -> Json:
        """The final response object of a translated reply."""
        reason = _INCOMPLETE.get(finish.stop)
        return self._response(
            "incomplete" if reason else "completed",
            output=self.output,
            incomplete_details={"reason": reason} if reason else None,
            usage=usage_field(finish.usage),
        )

    def event(self, kind: str, **content: object) -> bytes:
        """The next frame of the stream, of type `response.<kind>`."""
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

    def _is_surplus(self, kind: str, index: Any) -> bool:
        """Whether an event repeats an earlier one, or has arguments for a call that is known only once it is done."""
        if kind == "response.created":
            return self._began
        if kind == "response.output_item.added":
            return index in self._added
        if kind == "response.output_item.done":
            return index in self._done
        return kind.startswith("response.function_call_arguments.") and index not in self._added

    def _missing_openers(self, kind: str, index: Any, payload: Json) -> bytes:
        """The opening events that the upstream omitted before this one. The SDK and Codex need them."""
        frames = b""
        if kind == "response.output_item.added" and payload.get("item"):
            self._added[index] = payload["item"]
        elif kind == "response.output_item.done" and payload.get("item"):
            if index not in self._added:
                frames = self._announce(index, payload["item"])
            self._done.add(index)
            self.output.append(payload["item"])
        elif index is not None and (kind in _PARTS or kind == "response.content_part.added"):
            where = {"item_id": payload.get("item_id"), "output_index": index}
            if index not in self._added:
                frames = self._announce(index, _message(where["item_id"], "in_progress", []))
            self._parts.add((index, payload.setdefault("content_index", 0)))
            if kind in _PARTS:
                part = _text_part(_PARTS[kind], [])
                frames += self.event("content_part.added", **where, content_index=payload["content_index"], part=part)
        return frames

    def _announce(self, index: Any, item: Json) -> bytes:
        self._added[index] = item
        return self.event("output_item.added", output_index=index, item=item)

    def _finish_listed(self, output: list[Json]) -> bytes:
        """Send `done` events for items that a host put only in the final list. Codex reads items only from those."""
        announced = {item.get("id"): index for index, item in self._added.items()}
        finished = {item.get("id") for item in self.output}
        frames = []
        for position, item in enumerate(output):
            index = announced.get(item.get("id"), position if position not in self._added else None)
            if index is not None and index not in self._done and item.get("id") not in finished:
                frames.append(
                    self.pass_event({"type": "response.output_item.done", "output_index": index, "item": item})
                )
        return b"".join(frames)

    def _continues(self, block: Block) -> bool:
        """Whether a block continues the open message.

        Anthropic splits its text at every citation, and Codex would show each piece as a message.
        """
        return isinstance(block, Text) and bool(self._texts) and self._texts[0].refusal == block.refusal

    def _note_start(self, block: Block) -> None:
        if isinstance(block, Text):
            self._starts.append(self._length)
            self._annotations.append([])

    def _take_text(self) -> list[Text]:
        texts, self._texts = self._texts, []
        return [Text("".join(text.text for text in texts), refusal=texts[0].refusal)] if texts else []

    def _cite(self, citations: Sequence[Citation]) -> None:
        """Add citations to their messages. Those for a message that is already done appear in the final response."""
        for citation in citations if self._starts else ():
            index, local = events.locate(citation, self._starts)
            self._annotations[index].append({"type": "url_citation", **openai_shapes.write_citation(local)})

    def _start(self, block: Block) -> bytes:
        item = self._item(block, done=False)
        self._note_start(block)
        self._where = where = {"item_id": item["id"], "output_index": len(self.output)}
        self._delta_template, self._summary_due = None, isinstance(block, Reasoning)
        frames = self.event("output_item.added", output_index=len(self.output), item=item)
        if isinstance(block, Text):
            where["content_index"] = 0
            frames += self.event("content_part.added", **where, part=_text_part(block, []))
            self._stream("refusal" if block.refusal else "output_text", {} if block.refusal else {"logprobs": []})
        elif isinstance(block, Reasoning):
            where["summary_index"] = 0
            self._stream("reasoning_summary_text")
        elif isinstance(block, Searched):
            frames += b"".join(self.event(f"web_search_call.{step}", **where) for step in _SEARCH_STEPS)
        elif (
            isinstance(block, Call) and block.kind == "function"
        ):  # the other kinds must be unwrapped from their JSON, so they wait
            self._stream("function_call_arguments")
        return frames

    def _stream(self, name: str, more: Json | None = None) -> None:
        payload = {"type": f"response.{name}.delta", **self._where, "delta": sse.HOLE, **(more or {})}
        self._delta_template = sse.around(sse.named(payload | {"sequence_number": 0}).removesuffix(b"0}\n\n"))

    def _start_summary(self) -> bytes:
        self._summary_due = False
        return self.event("reasoning_summary_part.added", **self._where, part={"type": "summary_text", "text": ""})

    def _end_text(self) -> bytes:
        return b"".join(map(self._end, self._take_text()))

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
        elif isinstance(block, Reasoning) and block.text:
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
            return _message(f"msg{suffix}", status, [_text_part(block, self._annotations[-1])] if done else [])
        if isinstance(block, Reasoning):
            summary = [{"type": "summary_text", "text": block.text}] if block.text else []
            return present(
                id=f"rs{suffix}",
                type="reasoning",
                summary=summary,
                encrypted_content=reasoning_state.wrap(block) if done else None,
            )
        if isinstance(block, Searched):
            action = {
                "type": "search",
                "query": block.query,
                "sources": [{"type": "url", "url": s.url} for s in block.sources],
            }
            return {"id": f"ws{suffix}", "type": "web_search_call", "status": status, "action": action}
        if isinstance(block, Media):
            image = {"result": block.data if done else None, "output_format": block.mime.partition("/")[2]}
            return {"id": f"ig{suffix}", "type": "image_generation_call", "status": status, **image}
        return _call_item(block, suffix, done)


def _message(item_id: Any, status: str, content: list[Json]) -> Json:
    return {"id": item_id, "type": "message", "role": "assistant", "status": status, "content": content}


def _text_part(text: Text, annotations: list[Json]) -> Json:
    if text.refusal:
        return {"type": "refusal", "refusal": text.text}
    return {"type": "output_text", "text": text.text, "annotations": annotations, "logprobs": []}


def _call_item(call: Call, suffix: str, done: bool) -> Json:
    """The output item for a call, of the type in which its tool was declared. Codex aborts a call of any other type."""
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


def usage_field(usage: Usage, given: Json | None = None) -> Json:
    return openai_shapes.write_usage(usage, given, "input_tokens", "output_tokens")
