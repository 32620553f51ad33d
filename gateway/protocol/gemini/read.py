"""A Gemini reply into events. A whole reply is read as a stream of one chunk."""

from gateway.protocol import failures, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.gemini.decode import standard_base64
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Citation, Cited, Reasoning, Searched, Source, Stop, Text, Unknown
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_", "MODEL_ARMOR", "LANGUAGE")
_STOPS: dict[str, Stop] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}


class GeminiReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._prose = ""  # the key of the open text or thought block
        self._grounding: Json = {}
        self._queries = 0
        self._late_signature: Json = {}  # one that came in the middle of the text, and waits for its end

    def feed(self, payload: Json) -> None:
        if payload.get("error"):
            raise failures.error_in(payload)
        usage.merge_counts(self.counts, payload.get("usageMetadata") or {})
        if blocked := (payload.get("promptFeedback") or {}).get("blockReason"):
            self.stop, self.detail = "refusal", blocked
        for candidate in payload.get("candidates") or ():
            if candidate.get("index"):
                self.blocks.note(Unknown("candidates"))
                continue
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            self._grounding |= {
                key: value for key, value in (candidate.get("groundingMetadata") or {}).items() if value
            }
            self._queries = len([query for query in self._grounding.get("webSearchQueries") or () if query])
            reason = candidate.get("finishReason")
            if reason and reason != "FINISH_REASON_UNSPECIFIED":
                self.stop = _STOPS.get(reason) or ("refusal" if reason.startswith(_REFUSALS) else "failed")
                self.detail = None if reason in _STOPS else reason

    def whole(self, body: Json) -> None:
        self.feed(body)
        if self.stop is None and self.blocks.so_far():
            self.stop = "stop"
        self.ended = True

    def close(self) -> Stop | None:
        if self.stop is not None and self._grounding:
            self._ground()
        if self.stop is not None:
            self._end_prose()
        return super().close()

    def reported(self) -> Reported:
        counts = self.counts
        if "promptTokenCount" not in counts:
            return Reported()

        def total(*names: str) -> int | None:
            """Zero counts are left out."""
            values = [count(counts.get(name, 0)) for name in names]
            return None if None in values else sum(filter(None, values))

        return usage.report(
            total("promptTokenCount", "toolUsePromptTokenCount"),
            total("candidatesTokenCount", "thoughtsTokenCount"),
            read=counts.get("cachedContentTokenCount"),
            reasoning=counts.get("thoughtsTokenCount"),
            searches=self._queries,
        )

    def _part(self, part: Json) -> None:
        signature, text = part.get("thoughtSignature"), part.get("text") or ""
        if signature:
            self.signatures.append(standard_base64(signature))
        if call := part.get("functionCall"):
            self._sign(signature, "call")
            self._end_prose()
            admitted = self.calls.admit(call.get("id"), call["name"])
            call |= {"name": admitted.name, **({"id": admitted.id} if call.get("id") else {})}
            self.blocks.open("call", admitted)
            self.blocks.feed("call", wire.to_text(call.get("args") or {}))
            self.blocks.close("call")
        elif "toolCall" in part or "toolResponse" in part:
            self._end_prose()
            self.blocks.add(Reasoning("", self.seal({"part": dict(part)})))
        elif part.get("thought"):
            self._write("thought", text)
            self._sign(signature, "thought")
        elif "text" in part or part.keys() <= {"thoughtSignature"}:
            self._sign(signature, "text")
            self._write("text", text)
        else:
            self.blocks.note(Unknown(next(key for key in part if key != "thoughtSignature")))

    def _write(self, kind: str, text: str) -> None:
        if text and kind != self._prose:
            self._end_prose()
            self.blocks.open(kind, Text("") if kind == "text" else Reasoning())
            self._prose = kind
        self.blocks.feed(kind, text)

    def _sign(self, signature: str | None, on: str) -> None:
        """A signature becomes the seal of the reasoning just before its part."""
        if not signature:
            return
        data = {"on": on, "signature": signature} | (
            {"text": self.blocks.text_of("thought")} if on == "thought" else {}
        )
        if self._prose == "thought":
            self.blocks.close("thought", seal=self.seal(data))
            self._prose = ""
        elif self._prose == "text" and on == "text":
            self._late_signature = data
        else:
            self._end_prose()
            self.blocks.add(Reasoning("", self.seal(data)))

    def _end_prose(self) -> None:
        self.blocks.close(self._prose)
        self._prose = ""
        if self._late_signature:
            self.blocks.add(Reasoning("", self.seal(self._late_signature)))
            self._late_signature = {}

    def _ground(self) -> None:
        """Sources come last, with spans counted in bytes."""
        grounding, self._grounding = self._grounding, {}
        pages = [chunk.get("web") or {} for chunk in grounding.get("groundingChunks") or ()]
        sources = [Source(page.get("uri") or "", page.get("title") or "") for page in pages]
        answer = "".join(block.text for block in self.blocks.so_far() if isinstance(block, Text)).encode(
            errors="replace"
        )
        citations = []
        for support in grounding.get("groundingSupports") or ():
            segment = support.get("segment") or {}
            start, end = (
                len(answer[: segment.get(key, 0)].decode(errors="ignore")) for key in ("startIndex", "endIndex")
            )
            cited = [sources[i] for i in support.get("groundingChunkIndices") or () if i < len(sources)]
            citations += [Citation(source, start, end) for source in cited if source.url]
        if citations:
            self.blocks.note(Cited(tuple(citations)))
        self._end_prose()
        found = tuple(source for source in sources if source.url)
        for position, query in enumerate(filter(None, grounding.get("webSearchQueries") or ())):
            self.blocks.add(Searched(str(query), () if position else found))
