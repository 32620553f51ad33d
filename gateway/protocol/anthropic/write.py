"""Events into a Messages reply."""

from collections.abc import Sequence

from gateway.protocol import seals, sse, wire
from gateway.protocol.codec import Writer
from gateway.protocol.errors import OVERFLOW, OVERLOADED, GatewayError, unavailable
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Cited,
    Delta,
    End,
    Event,
    Finish,
    ModelCard,
    Reasoning,
    Reply,
    Searched,
    Start,
    Text,
    Usage,
)
from gateway.protocol.wire import Json

OUR_SEARCH = "srvtoolu_gateway"  # marks search blocks that Anthropic did not issue
_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "refusal": "refusal"}
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_DELTAS = {
    Text: ("text_delta", "text"),
    Reasoning: ("thinking_delta", "thinking"),
    Call: ("input_json_delta", "partial_json"),
}


class MessagesWriter(Writer):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._began = False
        self._index = -1
        self._delta_kind = ("", "")
        self._text_open = False  # a text block stays open for citations that follow it
        self._refused = False
        self._ending: Json | None = None  # a relay's message_delta
        self._relayed_block: int | None = None

    def write(self, event: Event) -> bytes:
        match event:
            case Delta(text):
                return self._delta({"type": self._delta_kind[0], self._delta_kind[1]: text})
            case Start(Searched() as search):
                return b"".join(self._start(block) + self._stop() for block in self._search_blocks(search, self._index))
            case Start(Text() | Reasoning() | Call() as block):
                self._delta_kind = _DELTAS[type(block)]
                self._refused |= isinstance(block, Text) and block.refusal
                return self._start(_block(block, opening=True))
            case End(Text()):
                self._text_open = True
            case End(Reasoning() as reasoning):
                self._delta_kind = ("", "")
                return self._delta({"type": "signature_delta", "signature": seals.wrap(reasoning)}) + self._stop()
            case End(Call()):
                return self._stop()
            case Cited(citations) if self._text_open or self._delta_kind == _DELTAS[Text]:
                return b"".join(self._delta({"type": "citations_delta", "citation": _citation(c)}) for c in citations)
        return b""

    def relay(self, payload: Json) -> bytes:
        match payload.get("type"):
            case "message_start":
                self._began = True
                payload["message"]["model"] = self.model
                payload["message"]["usage"] = payload["message"].get("usage") or _usage(Usage())
            case "message_delta":
                earlier = self._ending or {"delta": {}}
                self._ending = {**earlier, **payload, "delta": {**earlier["delta"], **(payload.get("delta") or {})}}
                return b""
            case "message_stop" | None:
                return b""
            case "content_block_start":
                opening = self._begin() + self._stop_relayed()
                self._relayed_block = payload["index"]
                return opening + sse.named(payload)
            case "content_block_stop":
                self._relayed_block = None
        return sse.named(payload)

    def finish(self, finish: Finish) -> bytes:
        ending = self._ending or {"type": "message_delta", "delta": self._stop_fields(finish)}
        # Some clients read the input count only here.
        ending["usage"] = _usage(finish.usage, ending.get("usage") or {}) if self._ending else _usage(finish.usage)
        closing = self._begin() + self._stop_text() + self._stop_relayed()
        return closing + sse.named(ending) + sse.named({"type": "message_stop"})

    def ping(self) -> bytes:
        # Claude Code stops counting pings after ten minutes, but counts an empty thinking delta.
        thinking = self._delta_kind == _DELTAS[Reasoning]
        return sse.named({"type": "ping"}) + (self.write(Delta("")) if thinking else b"")

    def fail(self, error: GatewayError) -> bytes:
        return sse.named(error_body(error))

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        content: list[Json] = []
        offset = 0
        for block in blocks:
            if isinstance(block, Searched):
                content += self._search_blocks(block, len(content))
            elif isinstance(block, Call) and wire.to_object(block.arguments) is None:
                # Input must be an object, and an invented one could be run.
                if finish.stop != "length":
                    raise unavailable(f"The model called {block.name} with arguments that are not a JSON object.")
            else:
                content.append(_block(block, opening=False))
            if isinstance(block, Text):
                self._refused |= block.refusal
                start, offset = offset, offset + len(block.text)
                if cited := [c for c in citations if start <= c.start < offset]:
                    content[-1]["citations"] = [
                        _citation(c, block.text[c.start - start : c.end - start]) for c in cited
                    ]
        return {**self._message(), "content": content, **self._stop_fields(finish), "usage": _usage(finish.usage)}

    def relay_whole(self, body: Json, finish: Finish) -> Json:
        return {**body, "model": self.model, "usage": body.get("usage") or _usage(finish.usage)}

    def _message(self) -> Json:
        return {"id": f"msg_{self.reply.id}", "type": "message", "role": "assistant", "model": self.model}

    def _stop_fields(self, finish: Finish) -> Json:
        stop = "refusal" if self._refused and finish.stop == "stop" else finish.stop
        if stop == "stop" and finish.detail:
            return {"stop_reason": "stop_sequence", "stop_sequence": finish.detail}
        return {"stop_reason": _REASONS[stop], "stop_sequence": None}

    def _search_blocks(self, search: Searched, position: int) -> list[Json]:
        use_id = f"{OUR_SEARCH}_{self.reply.id}_{position + 1}"
        pages = [
            {
                "type": "web_search_result",
                "url": s.url,
                "title": s.title or s.url,
                "encrypted_content": "",
                "page_age": None,
            }
            for s in search.sources
        ]
        return [
            {"type": "server_tool_use", "id": use_id, "name": "web_search", "input": {"query": search.query}},
            {"type": "web_search_tool_result", "tool_use_id": use_id, "content": pages},
        ]

    def _begin(self) -> bytes:
        if self._began:
            return b""
        self._began = True
        message: Json = {
            **self._message(),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Usage()),
        }
        return sse.named({"type": "message_start", "message": message})

    def _start(self, block: Json) -> bytes:
        before = self._begin() + self._stop_text()
        self._index += 1
        if block["type"] != "server_tool_use":
            return before + sse.named({"type": "content_block_start", "index": self._index, "content_block": block})
        self._delta_kind = ("", "")
        opening = {"type": "content_block_start", "index": self._index, "content_block": {**block, "input": {}}}
        query = {"type": "input_json_delta", "partial_json": wire.to_text(block["input"])}
        return before + sse.named(opening) + self._delta(query)

    def _delta(self, delta: Json) -> bytes:
        payload = {"type": "content_block_delta", "index": self._index, "delta": delta}
        return b"event: content_block_delta\n" + sse.data(payload)

    def _stop(self) -> bytes:
        return sse.named({"type": "content_block_stop", "index": self._index})

    def _stop_text(self) -> bytes:
        was_open, self._text_open = self._text_open, False
        return self._stop() if was_open else b""

    def _stop_relayed(self) -> bytes:
        """Claude Code ignores a block that is never stopped."""
        index, self._relayed_block = self._relayed_block, None
        return b"" if index is None else sse.named({"type": "content_block_stop", "index": index})


def _block(block: Text | Reasoning | Call, *, opening: bool) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Reasoning):
        return {"type": "thinking", "thinking": block.text, "signature": "" if opening else seals.wrap(block)}
    return {
        "type": "tool_use",
        "id": block.id,
        "name": block.name,
        "input": {} if opening else wire.to_object(block.arguments),
    }


def _citation(citation: Citation, text: str = "") -> Json:
    source = {"url": citation.source.url, "title": citation.source.title}
    return {"type": "web_search_result_location", **source, "cited_text": text, "encrypted_index": seals.pack([])}


def _usage(usage: Usage, given: Json | None = None) -> Json:
    counts: Json = {**(given or {}), "input_tokens": usage.input, "output_tokens": usage.output}
    for name, value in (("cache_read_input_tokens", usage.cache_read), ("cache_creation_input_tokens", usage.written)):
        if value or given is None or given.get(name):
            counts[name] = value
    if usage.reasoning:
        counts.setdefault("output_tokens_details", {"thinking_tokens": usage.reasoning})
    if usage.searches:
        counts.setdefault("server_tool_use", {"web_search_requests": usage.searches, "web_fetch_requests": 0})
    return counts


def error_body(error: GatewayError) -> Json:
    kind = _ERRORS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = error.message
    if error.code == OVERLOADED:
        kind = "overloaded_error"
    elif error.code == OVERFLOW and not message.startswith("prompt is too long"):
        message = f"prompt is too long: {message}"  # the words on which clients compact
    return {"type": "error", "error": {"type": kind, "message": message}}


def model_entry(card: ModelCard) -> Json:
    created = card.created.strftime("%Y-%m-%dT%H:%M:%SZ")
    names = {"type": "model", "id": card.name, "display_name": card.name, "created_at": created, "lifecycle": "active"}
    return {**names, "max_input_tokens": card.context_window, "max_tokens": card.output_limit}


def model_list(cards: Sequence[ModelCard]) -> Json:
    data = [model_entry(card) for card in cards if card.kind == "chat"]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}
