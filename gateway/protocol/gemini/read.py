"""Reads an upstream's Gemini reply into neutral events. An unstreamed reply is read as a stream of one chunk."""

import re
from collections import Counter
from typing import Any

from gateway.protocol import arguments, failures, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.events import source_of
from gateway.protocol.gemini.decode import standard_base64
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Citation, Media, Reasoning, Searched, Source, Stop, Text
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_", "MODEL_ARMOR", "LANGUAGE")
_PROMPT, _OUTPUT = ("promptTokenCount", "toolUsePromptTokenCount"), ("candidatesTokenCount", "thoughtsTokenCount")
# Usage comes with every chunk, and with only these fields it need not be searched for a cost.
_PLAIN_USAGE = {
    *(*_PROMPT, *_OUTPUT, "totalTokenCount", "cachedContentTokenCount", "serviceTier", "trafficType"),
    *("promptTokensDetails", "candidatesTokensDetails", "cacheTokensDetails", "toolUsePromptTokensDetails"),
}
_TEXT_FIELDS = ("text", "thought", "thoughtSignature")
_PART_FIELDS = (*_TEXT_FIELDS, "functionCall", "inlineData")
_TRAILING = bytes(range(0x80, 0xC0))  # in UTF-8, the bytes that do not begin a character
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[['\"]([^'\"]*)['\"]\]")  # of a JSON path
_FAULTY = re.compile("MALFORMED|CALL|SIGNATURE")
_STOPS: dict[str, Stop] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}


class GeminiReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._text_key = ""  # the key of the open text or thought block
        self._late_signature: Json = {}  # one that came in the middle of the text, and waits for its end
        self._arguments: Json = {}  # of the open call
        self._partial: dict[str, list[Any]] = {}  # and their pieces by JSON path, where Vertex streams them
        self._latest: Json = {}  # the last chunk's usage
        self._pages: list[Json] = []
        self._supports: dict[bytes, Json] = {}
        self._queries: dict[str, None] = {}
        self._used_maps = False

    def feed(self, payload: Json) -> None:
        if payload.get("error"):
            raise failures.error_in(payload)
        if counts := payload.get("usageMetadata"):
            self._latest = counts
            if not counts.keys() <= _PLAIN_USAGE:
                self.take_cost(payload)
            self.counts |= wire.present(**counts) if None in counts.values() else counts
        if "promptFeedback" in payload and (blocked := (payload["promptFeedback"] or {}).get("blockReason")):
            self.stop, self.detail = "refusal", str(blocked)
        for candidate in wire.members(payload, "candidates", ("content", "finishReason")):
            parts = wire.members(candidate.get("content") or {}, "parts", _PART_FIELDS)
            if candidate.get("index") and self._is_further(candidate, payload["candidates"]):
                for part in parts:
                    self._count(part)
                    self._set_aside(part)
                self.blocks.skip("candidates")
                continue
            for part in parts:
                if len(part) == 1 and self._text_key == "text" and part.get("text"):
                    self.blocks.feed("text", part["text"])  # fast path: nearly every chunk
                else:
                    self._part(part)
            if candidate.get("groundingMetadata"):
                self._note_grounding(candidate["groundingMetadata"])
            if candidate.get("citationMetadata"):
                self.blocks.skip("citationMetadata")
            reason = candidate.get("finishReason")
            if reason:
                self.take_cost(payload)
            # Hosts that copy the format put STOP on every chunk, so it never replaces another reason.
            if reason and reason != "FINISH_REASON_UNSPECIFIED" and self.stop in (None, "stop"):
                self.stop = _STOPS.get(reason) or ("refusal" if reason.startswith(_REFUSALS) else "failed")
                self.detail = None if reason in _STOPS else reason

    def whole(self, body: Json) -> None:
        self.feed(body)
        if self.stop is None and not self.blocks.so_far():
            self.refuse(body)
        self.stop, self.ended = self.stop or "stop", True

    def close(self) -> Stop | None:
        answered = self.blocks.visible or self.calls.count
        if self.stop == "failed" and answered and not _FAULTY.search(self.detail or ""):
            self.stop = "length"  # OTHER, or a reason that is new: the answer is kept, but not as a finished one
        if self.stop == "stop":
            self._end_call()
        if self.stop is not None:
            sources = list(map(source_of, self._pages))
            self.blocks.cite(self._citations(sources))
            self._close_text()
            found = tuple(source for source in sources if source.url)
            if len(found) < len(sources):
                self.blocks.skip("groundingChunks")
            for position, query in enumerate(self._queries):
                self.blocks.add(Searched(query, () if position else found))
            self.blocks.close("call", cut=True)
        return super().close()

    def reported(self) -> Reported:
        # Zero counts are left out, so one that is missing has fallen to zero if the total says so.
        latest = [count(self._latest.get(name)) or 0 for name in (*_PROMPT, *_OUTPUT)]
        counts = self._latest if 0 < sum(latest) == self._latest.get("totalTokenCount") else self.counts

        def total(*names: str) -> int | None:
            values = [count(counts.get(name) or 0) for name in names]
            return None if None in values or "promptTokenCount" not in counts else sum(filter(None, values))

        prompt, output, answer = total(*_PROMPT), total(*_OUTPUT), total("candidatesTokenCount")
        if prompt and answer and prompt + answer == counts.get("totalTokenCount"):
            output = answer  # some hosts that copy the format count the thoughts among the candidates' tokens
        fresh = _by_modality(counts, "promptTokensDetails") + _by_modality(counts, "toolUsePromptTokensDetails")
        fresh, made = (
            fresh - _by_modality(counts, "cacheTokensDetails"),
            _by_modality(counts, "candidatesTokensDetails"),
        )
        reported = usage.report(
            prompt,
            output,
            total=None if output is None else counts.get("totalTokenCount"),
            read=counts.get("cachedContentTokenCount"),
            reasoning=counts.get("thoughtsTokenCount"),
            input_audio=fresh["AUDIO"],
            input_image=fresh["IMAGE"],
            output_audio=made["AUDIO"],
            output_image=made["IMAGE"],
            tier=self.counts.get("serviceTier"),
        )
        return self.with_extras(reported, ["search"] * len(self._queries) + ["google_maps"] * self._used_maps)

    def _count(self, part: Json) -> None:
        """Count a part that is charged for by the piece. An image among the thoughts is a free draft."""
        if part.get("executableCode"):
            self.tool_calls.saw("code_execution")
        elif str((part.get("inlineData") or {}).get("mimeType")).startswith("image/") and not part.get("thought"):
            self.tool_calls.saw_image()

    def _set_aside(self, part: Json) -> None:
        """Keep the generated text of a part that goes into no block."""
        made = part.get("text") or part.get("functionCall") or part.get("executableCode") or ""
        self.other_text["parts"].append(made if type(made) is str else wire.to_text(made))

    def _part(self, part: Json) -> None:
        call = part.get("functionCall")
        if call and "args" in call and self.calls.is_repeat(call.get("id"), call.get("name"), call["args"]):
            part.clear()
            part["text"] = ""  # for a passthrough to forward in its place
        signature, text = part.get("thoughtSignature"), part.get("text") or ""
        self._count(part)
        if signature:
            self.signatures.append(standard_base64(signature))
        if part.get("functionCall") is not None:
            self._write("thought" if part.get("thought") else "text", text)
            self._keep_signature(signature, "call")
            self._call(part["functionCall"])
        elif "toolCall" in part or "toolResponse" in part:
            self._close_text()
            self.blocks.add(Reasoning("", self.seal({"part": dict(part)})))
        elif (blob := part.get("inlineData")) and not part.get("thought"):
            self._write("text", text)
            self._close_text()
            media = Media(blob.get("mimeType") or "", blob.get("data") or "")
            if media.kind == "image" and media.kind in self.client_media:
                self._keep_signature(signature, "image")
            self.add_media(media, "inlineData")
        elif other := [name for name, value in part.items() if value and name not in _TEXT_FIELDS and not text]:
            self._set_aside(part)
            self.blocks.skip(other[0])
        elif part.get("thought"):
            self._write("thought", text)
            self._keep_signature(signature, "thought")
        else:
            self._keep_signature(signature, "text")
            self._write("text", text)

    def _is_further(self, candidate: Json, listed: list[Json]) -> bool:
        """Whether a candidate that is not numbered 0 comes besides the first."""
        candidate["index"] = self.renumbered(candidate, listed)
        return bool(candidate["index"])

    def _call(self, call: Json) -> None:
        if "call" not in self.blocks or call.get("name"):
            self._end_call()
            self._close_text()
            admitted = self.calls.admit(call.get("id"), call["name"])
            call |= {"name": admitted.name, **({"id": admitted.id} if call.get("id") else {})}
            self.blocks.open("call", admitted)
            if type(call.get("args")) is str:
                call["args"] = arguments.as_object(call["args"])
            self._arguments = call.get("args") or {}
        for piece in call.get("partialArgs") or ():
            value = next((piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None)
            self._partial.setdefault(piece["jsonPath"], []).append(value)
            self.other_text["call"].append(str(value))
        if not call.get("willContinue"):
            self._end_call()

    def _end_call(self) -> None:
        if "call" in self.blocks:
            stated = _assemble(self._partial) if self._partial else self._arguments
            self.blocks.feed("call", stated if isinstance(stated, str) else wire.to_text(stated))
            self.blocks.close("call")
            self._partial = {}
            self.other_text.pop("call", None)

    def _write(self, kind: str, text: str) -> None:
        if text and kind != self._text_key:
            self._close_text()
            self.blocks.open(kind, Text("") if kind == "text" else Reasoning())
            self._text_key = kind
        self.blocks.feed(kind, text)

    def _keep_signature(self, signature: str | None, on: str) -> None:
        """Keep a part's signature as reasoning state, on the reasoning block just before that part."""
        if not signature:
            return
        data = {"on": on, "signature": signature} | (
            {"text": self.blocks.text_of("thought")} if on == "thought" else {}
        )
        if self._text_key == "thought":
            self.blocks.close("thought", seal=self.seal(data))
            self._text_key = ""
        elif self._text_key == "text" and on == "text":
            self._late_signature = data
        else:
            self._close_text()
            self.blocks.add(Reasoning("", self.seal(data)))

    def _close_text(self) -> None:
        self.blocks.close(self._text_key)
        self._text_key = ""
        if self._late_signature:
            self.blocks.add(Reasoning("", self.seal(self._late_signature)))
            self._late_signature = {}

    def _note_grounding(self, grounding: Json) -> None:
        """Collect search sources. A later chunk may repeat or extend them, and supports index the whole list."""
        chunks = wire.members(grounding, "groundingChunks", ("web", "maps"))
        supports = wire.members(grounding, "groundingSupports", ("segment",))
        queries = wire.members(grounding, "webSearchQueries", (), strings=True)
        pages = [chunk.get("web") or {} for chunk in chunks]
        self._pages += pages[len(self._pages) :] if pages[:1] == self._pages[:1] else pages
        self._supports |= {wire.dumps(support): support for support in supports}
        self._used_maps |= any(chunk.get("maps") for chunk in chunks)
        self._queries |= {str(query): None for query in queries if query}

    def _citations(self, sources: list[Source]) -> list[Citation]:
        """Convert grounding supports, whose spans count bytes, to citations, whose spans count characters."""
        if not self._supports:
            return []
        answer = "".join(b.text for b in self.blocks.so_far() if isinstance(b, Text)).encode(errors="surrogatepass")
        segments = [support.get("segment") or {} for support in self._supports.values()]
        spans = [[count(segment.get(key)) or 0 for key in ("startIndex", "endIndex")] for segment in segments]
        characters, last = {0: 0}, 0
        for offset in sorted({offset for span in spans for offset in span}):
            characters[offset], last = characters[last] + len(answer[last:offset].translate(None, _TRAILING)), offset
        return [
            Citation(sources[index], characters[start], characters[end])
            for (start, end), support in zip(spans, self._supports.values(), strict=True)
            for index in support.get("groundingChunkIndices") or ()
            if index in range(len(sources))
        ]


def _by_modality(counts: Json, name: str) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for entry in counts[name] if type(counts.get(name)) is list else ():
        if type(entry) is dict:
            tokens[str(entry.get("modality")).upper()] += count(entry.get("tokenCount")) or 0
    return tokens


def _assemble(partial: dict[str, list[Any]]) -> Json:
    root: Json = {}
    for path, values in partial.items():
        steps = [int(index) if index else name or quoted for name, index, quoted in _STEP.findall(path)]
        if not 0 < len(steps) < wire.MAX_DEPTH:
            raise ValueError("an argument's path is empty or too deep")
        value = "".join(filter(None, values)) if isinstance(values[0], str) else values[-1]
        node: Any = root
        children: list[Any] = [[] if type(step) is int else {} for step in steps[1:]]
        for step, child in zip(steps, [*children, value], strict=True):
            if type(node) is list and step == len(node):
                node.append(child)
            node = node[step] if type(node) is list else node.setdefault(step, child)
    return root
