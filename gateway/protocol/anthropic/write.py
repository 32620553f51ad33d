"""Writes a Messages reply for the client, from neutral events or a passthrough's frames."""

from collections.abc import Sequence
from typing import Any

from gateway.protocol import events, reasoning_state, sse, wire
from gateway.protocol.anthropic.read import implied_block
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
    Media,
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
_MAX_CITED = 150  # characters, as at Anthropic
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
        self._delta_template = (b"", b"")  # the bytes before and after the text of each delta
        self._thinking = False
        self._text_open = False  # a text block stays open for citations that follow it
        self._texts: list[str] = []
        self._starts = [0]  # the offset of each text in the whole answer, and of the next one
        self._refused = False
        self._ending: Json = {}  # a passthrough's message_delta
        self._client_index: dict[Any, int] = {}  # our index for each open block of a passthrough
        self._unstopped: Any = None  # the upstream's index of the open block that the next block will stop

    def write(self, event: Event) -> bytes:
        if type(event) is Delta:
            return sse.encode(event.text).join(self._delta_template)
        match event:
            case Start(Searched() as search):
                return b"".join(self._start(block) + self._stop() for block in self._search_blocks(search, self._index))
            case Start(Text() | Reasoning() | Call() as block):
                opening = self._start(_block(block, opening=True))
                kind, field = _DELTAS[type(block)]
                self._delta_template = sse.around(self._delta({"type": kind, field: sse.HOLE}))
                self._thinking = isinstance(block, Reasoning)
                return opening
            case End(Text() as text):
                self._text_open = True
                self._record_text(text)
            case End(Reasoning() as reasoning):
                self._thinking = False
                return (
                    self._delta({"type": "signature_delta", "signature": reasoning_state.wrap(reasoning)})
                    + self._stop()
                )
            case End(Call()):
                return self._stop()
            case Cited(citations):
                # Sources that come after their text has stopped need a block to carry them.
                opening = b"" if self._text_open else self._start({"type": "text", "text": ""})
                self._text_open = True
                cited = ({"type": "citations_delta", "citation": self._citation(c)[1]} for c in citations)
                return opening + b"".join(map(self._delta, cited))
        return b""

    def pass_event(self, payload: Json) -> bytes:
        match payload.get("type"):
            case "content_block_delta" if payload["index"] not in self._client_index:
                block = implied_block(payload["delta"])
                opening = {"type": "content_block_start", "index": payload["index"], "content_block": block}
                return self.pass_event(opening) + self.pass_event(payload)
            case "content_block_delta":
                payload["index"] = self._client_index[payload["index"]]
                return b"event: content_block_delta\ndata: %s\n\n" % sse.encode(payload)
            case "content_block_start":
                index = payload["index"]
                before = self._begin() + self._stop_passed(index) + self._stop_passed(self._unstopped)
                self._index = payload["index"] = self._client_index[index] = self._index + 1
                self._unstopped = None if payload["content_block"]["type"] == "tool_use" else index
                return before + sse.named(payload)
            case "content_block_stop":
                return self._stop_passed(payload["index"], payload)
            case "message_start":
                return self._begin(payload)
            case "message_delta":
                said = {name: value for name, value in (payload.get("delta") or {}).items() if value is not None}
                self._ending |= {**payload, "delta": self._ending.get("delta", {}) | said}
                return b""
            case "message_stop" | None:
                return b""
        return sse.named(payload)

    def finish(self, finish: Finish) -> bytes:
        delta = self._stop_fields(finish) | self._ending.get("delta", {})
        # Some clients read the input count only here.
        counts = usage_field(finish.usage, self._ending.get("usage"))
        ending = {"type": "message_delta", **self._ending, "delta": delta, "usage": counts}
        closing = self._begin() + self._stop_text() + b"".join(map(self._stop_passed, list(self._client_index)))
        return closing + sse.named(ending) + sse.named({"type": "message_stop"})

    def ping(self) -> bytes:
        # Claude Code stops counting pings after ten minutes, but counts an empty thinking delta.
        return sse.named({"type": "ping"}) + (self.write(Delta("")) if self._thinking else b"")

    def fail(self, error: GatewayError) -> bytes:
        return sse.named(error_body(error))

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        content: list[Json] = []
        texts: list[Json] = []
        for block in blocks:
            if isinstance(block, Searched):
                content += self._search_blocks(block, len(content))
            elif isinstance(block, Call) and wire.to_object(block.arguments) is None:
                # Input must be an object, and an invented one could be run.
                if finish.stop == "tool_calls":
                    raise unavailable(f"The model called {block.name} with arguments that are not a JSON object.")
            elif not isinstance(block, Media):
                content.append(_block(block, opening=False))
            if isinstance(block, Text):
                texts.append(content[-1])
                self._record_text(block)
        if citations and not texts:
            content.append({"type": "text", "text": ""})
            texts.append(content[-1])
        for index, citation in map(self._citation, citations):
            texts[index].setdefault("citations", []).append(citation)
        return {**self._message(), "content": content, **self._stop_fields(finish), "usage": usage_field(finish.usage)}

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        return {**self._message(), **body, "model": self.model, "usage": usage_field(finish.usage, body.get("usage"))}

    def _message(self) -> Json:
        return {"id": f"msg_{self.reply.id}", "type": "message", "role": "assistant", "model": self.model}

    def _record_text(self, text: Text) -> None:
        self._refused |= text.refusal
        self._texts.append(text.text)
        self._starts.append(self._starts[-1] + len(text.text))

    def _citation(self, citation: Citation) -> tuple[int, Json]:
        """The index of the cited text, and the citation's JSON. Messages has no spans, so it quotes the words."""
        index, local = events.locate(citation, self._starts)
        words = self._texts[index][local.start : min(local.end, local.start + _MAX_CITED)] if self._texts else ""
        source = {"type": "web_search_result_location", "url": citation.source.url, "title": citation.source.title}
        return index, {**source, "cited_text": words, "encrypted_index": reasoning_state.pack([])}

    def _stop_fields(self, finish: Finish) -> Json:
        stop = "refusal" if self._refused and finish.stop == "stop" else finish.stop
        if stop == "stop" and finish.detail:
            return {"stop_reason": "stop_sequence", "stop_sequence": finish.detail}
        return {"stop_reason": _REASONS.get(stop, finish.detail), "stop_sequence": None}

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

    def _begin(self, original: Json | None = None) -> bytes:
        if self._began:
            return b""
        self._began = True
        given = original["message"] if original else {}
        message = {**self._message(), "stop_reason": None, "stop_sequence": None, **given, "model": self.model}
        message["content"] = given.get("content") or []
        message["usage"] = {"input_tokens": 0, "output_tokens": 0} | (given.get("usage") or usage_field(Usage()))
        self._index = len(message["content"]) - 1
        return sse.named({"type": "message_start", **(original or {}), "message": message})

    def _start(self, block: Json) -> bytes:
        before = self._begin() + self._stop_text()
        self._index += 1
        if block["type"] != "server_tool_use":
            return before + sse.named({"type": "content_block_start", "index": self._index, "content_block": block})
        opening = {"type": "content_block_start", "index": self._index, "content_block": {**block, "input": {}}}
        query = {"type": "input_json_delta", "partial_json": wire.to_text(block["input"])}
        return before + sse.named(opening) + self._delta(query)

    def _delta(self, delta: Json) -> bytes:
        return sse.named({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop(self) -> bytes:
        return sse.named({"type": "content_block_stop", "index": self._index})

    def _stop_text(self) -> bytes:
        was_open, self._text_open = self._text_open, False
        return self._stop() if was_open else b""

    def _stop_passed(self, index: Any, payload: Json | None = None) -> bytes:
        """Stop a passthrough's block if it is still open. Claude Code ignores a block that is never stopped."""
        if index not in self._client_index:
            return b""
        return sse.named({"type": "content_block_stop", **(payload or {}), "index": self._client_index.pop(index)})


def _block(block: Text | Reasoning | Call, *, opening: bool) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Reasoning):
        return {"type": "thinking", "thinking": block.text, "signature": "" if opening else reasoning_state.wrap(block)}
    return {
        "type": "tool_use",
        "id": block.id,
        "name": block.name,
        "input": {} if opening else wire.to_object(block.arguments),
    }


def usage_field(usage: Usage, given: Json | None = None) -> Json:
    counts: Json = {**(given or {}), "input_tokens": usage.input, "output_tokens": usage.output}
    counts |= {"cache_read_input_tokens": usage.cache_read, "cache_creation_input_tokens": usage.written}
    if usage.cache_write_long:
        split = {"ephemeral_5m_input_tokens": usage.cache_write, "ephemeral_1h_input_tokens": usage.cache_write_long}
        counts.setdefault("cache_creation", split)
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
