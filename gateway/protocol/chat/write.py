"""Writes a Chat reply for the client, from neutral events or a passthrough's frames."""

from collections.abc import Sequence

from gateway.protocol import fields, media_output, openai_shapes, sse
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
    Media,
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
        self._delta_template: tuple[bytes, bytes] | None = None  # the bytes around each delta's text, if it streams
        self._calls = self._images = 0
        # By choice. The SDK cannot join two lists of annotations, so they go out together, at the end.
        self._annotations: dict[int, list[Json]] = {}
        self._endings: dict[int, Json] = {}  # a passthrough's finishing chunk for each choice
        self._usage_chunk: Json = {}
        self._has_arguments: dict[tuple[int, int], bool] = {}  # of a passthrough, by choice and call index

    def write(self, event: Event) -> bytes:
        if type(event) is Delta:
            return sse.encode(event.text).join(self._delta_template) if self._delta_template else b""
        match event:
            case Start(Call(kind="custom" | "raw")):
                self._delta_template = None  # free text must be unwrapped from its JSON, so it waits until it is whole
            case Start(Call() as call):
                opening = self._chunk({"tool_calls": [{"index": self._calls, **_call(call)}]})
                self._delta_template = sse.around(self._chunk(_arguments(self._calls, sse.HOLE)))
                return opening
            case Start(Text() | Reasoning() as block):
                opening = b"" if self._began else self._chunk({"content": ""})
                self._delta_template = sse.around(self._chunk({_field_of(block): sse.HOLE}))
                return opening
            case End(Call() as call):
                self._calls += 1
                if not self._delta_template:
                    return self._chunk({"tool_calls": [{"index": self._calls - 1, **_call(call)}]})
            case End(Media() as media):
                return self._chunk(self._media([media], as_wav=False))
            case Cited(citations):
                self._annotations.setdefault(0, []).extend(_annotations(citations))
        return b""

    def pass_event(self, payload: Json) -> bytes:
        payload["model"], payload["object"] = self.model, "chat.completion.chunk"
        choices = payload.get("choices")
        if choices and not self._began:
            self._began, self._head["id"] = True, payload.get("id") or self._head["id"]
        payload["id"] = self._head["id"]
        if counts := payload.pop("usage", None):
            self._usage_chunk = {**({} if choices else payload), "usage": counts}
        if not choices:
            return b""
        ends = False
        for choice in choices:
            delta = choice["delta"]
            if delta.get("annotations"):
                self._annotations.setdefault(choice["index"], []).extend(delta.pop("annotations"))
            if delta.get("tool_calls"):
                self._note_arguments(choice["index"], delta["tool_calls"])
            if "logprobs" in choice and type(choice["logprobs"]) is not dict:
                choice["logprobs"] = None  # Together's is a number, on which the SDK fails
            if choice["finish_reason"]:
                self._endings[choice["index"]] = {**payload, "choices": [{**choice, "delta": {}, "logprobs": None}]}
                choice["finish_reason"], ends = None, True
        return b"" if ends and not any(any(choice["delta"].values()) for choice in choices) else sse.data(payload)

    def finish(self, finish: Finish) -> bytes:
        frames = [self._chunk({"annotations": notes}, index=index) for index, notes in self._annotations.items()]
        slots = list(self._has_arguments)
        for slot in slots[:-1] if finish.stop == "length" else slots:
            if not self._has_arguments[slot]:
                frames.append(self._chunk(_arguments(slot[1], "{}"), index=slot[0]))
        if 0 not in self._endings:
            frames.append(self._chunk({}, _REASONS.get(finish.stop, finish.stop)))
        elif finish.stop == "tool_calls":
            self._endings[0]["choices"][0]["finish_reason"] = "tool_calls"  # a call may follow an early "stop"
        frames += map(sse.data, self._endings.values())
        if self.reply.request.wants_usage:
            counts = _usage(finish.usage, self._usage_chunk.get("usage"))
            frames.append(sse.data({**self._usage_chunk, **self._head, "choices": [], "usage": counts}))
        return b"".join([*frames, _DONE])

    def ping(self) -> bytes:
        return b": ping\n\n"

    def fail(self, error: GatewayError) -> bytes:
        return sse.data(openai_shapes.error_body(error))

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None}
        texts: dict[str, list[str]] = {}
        for block in blocks:
            if isinstance(block, Call):
                message.setdefault("tool_calls", []).append(_call(block))
            elif isinstance(block, Text | Reasoning) and block.text:
                texts.setdefault(_field_of(block), []).append(block.text)
        message |= {field: "".join(pieces) for field, pieces in texts.items()}
        media = [block for block in blocks if isinstance(block, Media)]
        message |= self._media(media, as_wav=self.reply.request.speech.encoding == "wav")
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
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(finish.usage)}

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        return {**body, "model": self.model, "usage": _usage(finish.usage, body.get("usage"))}

    def _media(self, media: Sequence[Media], *, as_wav: bool) -> Json:
        """A message's fields for generated media: OpenRouter's `images`, and OpenAI's `audio`."""
        written: Json = {}
        for image in (one for one in media if one.kind == "image"):
            entry = {"type": "image_url", "image_url": {"url": image.link}, "index": self._images}
            written.setdefault("images", []).append(entry)
            self._images += 1
        if speech := [one for one in media if one.kind == "audio"]:
            data = media_output.joined_speech(speech, as_wav=as_wav)
            written["audio"] = {"id": f"audio_{self.reply.id}", "data": data, "transcript": "", "expires_at": 0}
        return written

    def _note_arguments(self, choice: int, fragments: list[Json]) -> None:
        for call in fragments:
            if not self._has_arguments.get(slot := (choice, call["index"])):
                self._has_arguments[slot] = "custom" in call or bool(call["function"]["arguments"].strip())

    def _chunk(self, delta: Json, reason: str | None = None, index: int = 0) -> bytes:
        if not self._began:
            self._began, delta = True, {"role": "assistant", **delta}
        return sse.data({**self._head, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]})


def _arguments(index: int, text: str) -> Json:
    return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def _field_of(block: Block) -> str:
    return "reasoning_content" if not isinstance(block, Text) else "refusal" if block.refusal else "content"


def _call(call: Call) -> Json:
    text = fields.unwrap_free_text(call.arguments) if call.kind in ("custom", "raw") else call.arguments
    if call.kind == "custom":
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}


def _annotations(citations: Sequence[Citation]) -> list[Json]:
    return [{"type": "url_citation", "url_citation": openai_shapes.write_citation(c)} for c in citations]


def _usage(usage: Usage, given: Json | None = None) -> Json:
    return openai_shapes.write_usage(usage, given, "prompt_tokens", "completion_tokens")
