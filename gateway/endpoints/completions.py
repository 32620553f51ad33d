"""Text completions, with fill-in-the-middle. A chat model serves them, at its token prices."""

import math
from functools import partial
from typing import Any

import msgspec

from gateway.endpoints.base import Built, ClientRequest, Endpoint, Measured, ProxyRequest, ReplyWriter
from gateway.endpoints.input_only import model_of, tokens_in
from gateway.endpoints.json_replies import EventWriter, JsonReader, data_events, forwarded
from gateway.protocol import failures, fields, hints, openai_shapes, patching, translate, usage, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.tool_calls import ToolCalls
from gateway.protocol.types import CHAT, Text, Usage
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.upstreams.framing import Framing

# Some hosts read these in place of `max_tokens`, and the hold must bound whichever they read.
_OTHER_LIMITS = ("max_completion_tokens", "n_predict", "max_new_tokens")


class _Completion(ProxyRequest):
    kind, side_route = "chat", "completions"

    def __init__(self, request: ClientRequest) -> None:
        self._body = body = translate.load(request.body)
        self.model, self.stream = model_of(body), bool(fields.get(body, "stream", bool))
        prompt, suffix = body.get("prompt"), fields.string(body, "suffix")
        if not isinstance(prompt, str | list) or prompt == []:
            raise invalid("prompt", "must be a string, or an array of strings or token ids")
        prompts = len(prompt) if isinstance(prompt, list) and type(prompt[0]) is not int else 1
        shown, tried = (fields.integer(body, name, 1, fields.MAX_CHOICES) or 1 for name in ("n", "best_of"))
        self.choices = prompts * max(shown, tried)
        self._made_per_shown = math.ceil(tried / shown)
        if self.choices > fields.MAX_CHOICES:
            raise invalid("prompt", f"a request may make at most {fields.MAX_CHOICES} completions")
        self.estimate = Estimate(max(tokens_in(prompt) + prompts * usage.text_tokens(suffix), 1), 0)
        self._limit = fields.integer(body, "max_tokens", 0)
        self._wants_usage = bool(fields.section(body, "stream_options").get("include_usage"))

    def output_limit(self, target: Target) -> int | None:
        known = [limit for limit in (self._limit, target.profile.output_limit) if limit is not None]
        return min(known, default=None)

    def build(self, to: Destination, request_id: str) -> Built:
        dropped: Dropped = {}
        body, screened = forwarded(self._body, to, dropped)
        dropped.update((name, None) for name in _OTHER_LIMITS if body.pop(name, None) is not None)
        limit = self._limit and min(self._limit, to.profile.output_limit or self._limit)
        patching.put(body, "max_tokens", limit if to.credit_limit is None else to.credit_limit)
        asks_usage = self.stream and to.ask_usage and to.profile.completions_usage_option
        patching.put(body, "stream_options", {"include_usage": True} if asks_usage else None)
        sent = hints.remove(body, to, dropped)
        reader = partial(_Reader, self.estimate, self._made_per_shown, ToolCalls(screened.sent))
        return Built(to.profile.completions_route, body, reader, dropped, True, screened.unpriced, sent)

    def drop_body(self) -> None:
        self._body = {}

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        head = {"id": f"cmpl-{request_id.removeprefix('req_')}", "created": created}
        return _StreamWriter(head, self.model, self._wants_usage) if self.stream else _WholeWriter(head, self.model)


class _Reader(JsonReader):
    def __init__(self, estimate: Estimate, made_per_shown: int, options: ToolCalls, framing: Framing) -> None:
        super().__init__(framing)
        self.chunks: list[Json] = []
        self._estimate, self._made_per_shown, self._options = estimate, made_per_shown, options
        self._texts: list[str] = []
        self._unfinished: set[Any] = set()

    def read(self, payload: Json, *, whole: bool) -> None:
        if whole and not payload.get("choices"):
            raise failures.error_in(payload)
        for choice in payload.get("choices") or ():
            # Mistral answers in the shape of Chat.
            as_chat = choice.pop("message", None) or choice.pop("delta", None) or {}
            choice["text"] = choice.get("text") or as_chat.get("content") or ""
            choice |= {"index": choice.get("index") or 0, "finish_reason": choice.get("finish_reason") or None}
            choice.setdefault("logprobs", None)
            self._texts.append(msgspec.convert(choice["text"], str))
            self.has_content |= bool(choice["text"])
            (self._unfinished.discard if choice["finish_reason"] or whole else self._unfinished.add)(choice["index"])
            self.has_answer = not self._unfinished
        if payload.get("choices"):
            self.chunks.append(payload)

    def close(self, cut: bool) -> bool:
        super().close(cut)
        self.has_answer |= self.ended and self.has_content
        return self.has_answer and (self.has_content or self.reported().prompt_known)

    def measure(self) -> Measured:
        """The usage. With no count from the host, each candidate that `best_of` hides counts as much as one shown."""
        received = [Text("".join(self._texts))] * self._made_per_shown
        used, estimated = usage.settle_counts(self.reported(), self._estimate, received, self.has_answer)
        return Measured(used, self._options.added_to(used, {}, final=True), estimated, vendor_cost=self.cost)


def _labelled(payload: Json, head: Json, model: str) -> Json:
    return {**head, **payload, "object": "text_completion", "model": model}


def _usage_field(reader: _Reader, used: Usage) -> Json:
    return openai_shapes.write_usage(used, reader.counts, "prompt_tokens", "completion_tokens")


class _WholeWriter(ReplyWriter[_Reader]):
    def __init__(self, head: Json, model: str) -> None:
        self._head, self._model = head, model

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        pieces: dict[Any, list[Json]] = {}
        for choice in (choice for chunk in reader.chunks for choice in chunk["choices"]):  # several, if it streamed
            pieces.setdefault(choice["index"], []).append(choice)
        choices = [{**own[-1], "text": "".join(piece["text"] for piece in own)} for own in pieces.values()]
        whole = {**reader.chunks[-1], "choices": choices, "usage": _usage_field(reader, usage)}
        return wire.dumps(_labelled(whole, self._head, self._model))


class _StreamWriter(EventWriter[_Reader]):
    def __init__(self, head: Json, model: str, wants_usage: bool) -> None:
        self._head, self._model, self._wants_usage = head, model, wants_usage

    def write(self, reader: _Reader) -> bytes:
        # The chunk that ends the answer waits for the settlement.
        ready = len(reader.chunks) - reader.has_answer
        sent, reader.chunks = reader.chunks[:ready], reader.chunks[ready:]
        return data_events(self._chunk(chunk) for chunk in sent)

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        last = [self._chunk(chunk) for chunk in reader.chunks]
        if self._wants_usage:
            last.append({**self._chunk({"choices": []}), "usage": _usage_field(reader, usage)})
        return data_events(last, done=True)

    def _chunk(self, payload: Json) -> Json:
        payload.pop("usage", None)
        return _labelled(payload, self._head, self._model)


ENDPOINTS = (Endpoint(("/v1/completions", "/v1/fim/completions"), CHAT, _Completion),)
