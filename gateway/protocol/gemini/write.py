"""Writes a Gemini reply for the client, from neutral events or a passthrough's frames."""

from collections.abc import Sequence

from gateway.protocol import reasoning_state, sse, wire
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
    Media,
    ModelCard,
    Reasoning,
    Reply,
    Searched,
    Source,
    Start,
    Text,
    Usage,
)
from gateway.protocol.wire import Json, present

_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
_MAX_QUOTED = 2000  # characters of a cited span that are repeated beside its offsets
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class GeminiWriter(Writer):
    aborts_on_error = True  # Gemini CLI hides an error object, but not a broken connection

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        if reply.as_array:
            self.media_type = "application/json"
        self._framing = b",\r\n%s" if reply.as_array else b"data: %s\n\n"
        self._began = False
        self._delta_template: tuple[bytes, bytes] | None = None  # the bytes around each delta's text, if it streams
        self._part_fields: Json = {}  # the fields beside `text` in each part of the open block
        self._has_unsent_state = False  # whether there is reasoning state that no envelope holds yet
        self._reason: str | None = None  # a passthrough's finish reason, from a chunk that was not the last
        self._blocks: list[Block] = []
        self._carried = 0  # how many of the blocks an envelope already describes
        self._citations: list[Citation] = []
        self._broken_call = False
        self._ending: Json | None = None  # a passthrough's chunk with the finish reason

    def write(self, event: Event) -> bytes:
        if type(event) is Delta:
            if self._began and self._delta_template:
                return sse.encode(event.text).join(self._delta_template)
            return (
                self._frame(self._chunk([{"text": event.text, **self._part_fields}])) if self._delta_template else b""
            )
        match event:
            case Start(Text() | Reasoning() as block):
                self._part_fields = {"thought": True} if isinstance(block, Reasoning) else {}
                self._delta_template = sse.around(
                    self._framing % sse.encode(self._chunk([{"text": sse.HOLE, **self._part_fields}]))
                )
            case Start():
                self._delta_template = None
            case End(block) if call := self._ended(block):
                return self._frame(self._chunk([call]))
            case Cited(citations):
                self._citations += citations
        return b""

    def pass_event(self, payload: Json) -> bytes:
        payload["modelVersion"] = self.model
        ends = "promptFeedback" in payload and (payload["promptFeedback"] or {}).get("blockReason")
        for candidate in payload.get("candidates") or ():
            ends = ends or candidate.get("finishReason")
        if self._ending is None and not ends:
            return self._frame(payload)
        earlier, self._ending = self._ending, payload
        if earlier is None:
            return b""
        if not payload.get("candidates"):
            self._ending = earlier | {name: value for name, value in payload.items() if value}  # late usage
            return b""
        # More content follows a finish reason, and the reason must not reach the client before the last frame.
        for candidate in earlier.get("candidates") or ():
            if not candidate.get("index") and (reason := candidate.pop("finishReason", None)):
                self._reason = reason if self._reason in (None, "STOP") else self._reason
        return self._frame(earlier)

    def finish(self, finish: Finish) -> bytes:
        last = self.pass_whole(self._ending, finish) if self._ending else self._last([], finish)
        if self._reason:
            first = next((candidate for candidate in last["candidates"] if not candidate.get("index")), None)
            if first is None:
                last["candidates"].insert(0, first := {"index": 0})
            if self._reason != "STOP" or not first.get("finishReason"):
                first["finishReason"] = self._reason
        return self._frame(last) + (b"]" if self.reply.as_array else b"")

    def ping(self) -> bytes:
        return b"\n\n"  # a comment breaks Google's SDKs

    def fail(self, error: GatewayError) -> bytes:
        return self._frame(error_body(error))

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        self._citations = list(citations)
        parts: list[Json] = []
        for block in blocks:
            if isinstance(block, Text | Reasoning) and block.text:
                parts.append(present(text=block.text, thought=isinstance(block, Reasoning) or None))
            parts += filter(None, [self._ended(block)])
        return self._last(parts, finish)

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        counted = "promptTokenCount" in (body.get("usageMetadata") or {}) or not body.get("candidates")
        return {**body, "modelVersion": self.model, **({} if counted else {"usageMetadata": _usage(finish.usage)})}

    def _ended(self, block: Block) -> Json | None:
        """Record a finished block, and return its part if it is media or a tool call.

        A call is sent whole and carries the reasoning state before it, because Gemini CLI returns no other signature.
        """
        if isinstance(block, Media):
            return {"inlineData": {"mimeType": block.mime, "data": block.data}}
        arguments = wire.to_object(block.arguments) if isinstance(block, Call) else {}
        if arguments is None:
            self._broken_call = True
            return None
        self._blocks.append(block)
        self._has_unsent_state |= isinstance(block, Reasoning) and block.seal is not None
        if not isinstance(block, Call):
            return None
        return present(
            functionCall={"id": block.id, "name": block.name, "args": arguments}, thoughtSignature=self._envelope()
        )

    def _envelope(self) -> str | None:
        if not self._has_unsent_state:
            return None
        layout = reasoning_state.layout_of(self._blocks[self._carried :])
        self._carried, self._has_unsent_state = len(self._blocks), False
        return reasoning_state.pack(layout)

    def _last(self, parts: list[Json], finish: Finish) -> Json:
        if envelope := self._envelope():
            if not (parts and "text" in parts[-1] and "thought" not in parts[-1]):
                parts.append({"text": ""})
            parts[-1]["thoughtSignature"] = envelope
        refused = finish.stop == "stop" and any(isinstance(block, Text) and block.refusal for block in self._blocks)
        reason = "SAFETY" if refused else _REASONS[finish.stop]
        if self._broken_call and finish.stop != "length":
            reason = "MALFORMED_FUNCTION_CALL"
        chunk = self._chunk(
            parts or [{"text": ""}], **present(finishReason=reason, groundingMetadata=self._grounding())
        )
        return chunk | {"usageMetadata": _usage(finish.usage)}

    def _grounding(self) -> Json | None:
        searches = [block for block in self._blocks if isinstance(block, Searched)]
        if not searches and not self._citations:
            return None
        pages: dict[str, Source] = {}
        for source in (*(c.source for c in self._citations), *(s for search in searches for s in search.sources)):
            pages.setdefault(source.url, source)
        positions = {url: position for position, url in enumerate(pages)}
        answer = "".join(block.text for block in self._blocks if isinstance(block, Text))
        spans: dict[tuple[int, int], dict[int, None]] = {}
        for citation in self._citations:
            spans.setdefault((citation.start, citation.end), {})[positions[citation.source.url]] = None
        in_bytes, last = {0: 0}, 0
        for offset in sorted({offset for span in spans for offset in span}):
            in_bytes[offset], last = in_bytes[last] + len(answer[last:offset].encode(errors="surrogatepass")), offset
        supports = []
        for (start, end), cited in spans.items():
            words = answer[start:end] if end - start <= _MAX_QUOTED else None
            segment = present(startIndex=in_bytes[start], endIndex=in_bytes[end], text=words)
            supports.append({"segment": segment, "groundingChunkIndices": list(cited)})
        return {
            "webSearchQueries": [search.query for search in searches if search.query],
            "groundingChunks": [{"web": {"uri": page.url, "title": page.title or page.url}} for page in pages.values()],
            "groundingSupports": supports,
        }

    def _chunk(self, parts: list[Json], **more: object) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **more}
        return {"modelVersion": self.model, "responseId": self.reply.id, "candidates": [candidate]}

    def _frame(self, payload: Json) -> bytes:
        frame = self._framing % sse.encode(payload)
        if self._began:
            return frame
        self._began = True
        return b"[" + frame[1:] if self.reply.as_array else frame


def _usage(usage: Usage) -> Json:
    made = {"AUDIO": usage.output_audio, "IMAGE": usage.output_image}
    return present(
        promptTokenCount=usage.prompt,
        cachedContentTokenCount=usage.cache_read or None,
        candidatesTokenCount=usage.output - usage.reasoning,
        thoughtsTokenCount=usage.reasoning or None,
        totalTokenCount=usage.prompt + usage.output,
        candidatesTokensDetails=[{"modality": kind, "tokenCount": n} for kind, n in made.items() if n] or None,
    )


def error_body(error: GatewayError) -> Json:
    message = error.message
    if error.code == OVERFLOW and "input token count" not in message:
        message = f"The input token count exceeds the maximum number of tokens allowed. {message}"
    body: Json = {"code": error.status, "message": message, "status": _STATUSES.get(error.status, "INVALID_ARGUMENT")}
    if error.retry_after:
        # Gemini CLI ignores the header.
        body["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{error.retry_after}s"}]
    return {"error": body}


def model_entry(card: ModelCard) -> Json:
    return present(
        name=f"models/{card.name}",
        displayName=card.name,
        inputTokenLimit=card.context_window,
        outputTokenLimit=card.output_limit,
        supportedGenerationMethods=["generateContent", "streamGenerateContent", "countTokens"],
    )


def model_list(cards: Sequence[ModelCard]) -> Json:
    return {"models": [model_entry(card) for card in cards if card.kind == "chat"]}
