"""A Chat reply into events. Each chunk is also mended into the textbook dialect, which is all that SDKs read."""

from typing import Any

from gateway.protocol import failures, openai_shapes, usage, wire
from gateway.protocol.codec import Reader
from gateway.protocol.events import Blocks
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Call, Citation, Cited, Reasoning, Source, Stop, Text, Unknown
from gateway.protocol.usage import Reported, count
from gateway.protocol.wire import Json

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "refusal"), "refusal"),
}
_FAILURES = ("error", "network_error", "insufficient_system_resource", "abort")


class _Call:
    def __init__(self, given_id: str) -> None:
        self.given_id = given_id
        self.early = ""  # arguments that came before the name
        self.index = -1  # counted over announced calls


class _Choice:
    """One of a reply's alternatives. Only a relay has more than one."""

    def __init__(self, reader: "ChatReader", blocks: Blocks) -> None:
        self.reader = reader
        self.blocks = blocks
        self.reason = ""
        self.began = False
        self.announced = 0
        self._prose = ""  # the key of the open text, refusal or reasoning block
        self._state: Json = {}
        self._reasoning_field = ""
        self._by_index: dict[Any, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._latest: _Call | None = None
        self._unfinished: list[_Call] = []

    def read(self, delta: Json, whole: bool) -> None:
        if not self.began:
            self.began, delta["role"] = True, "assistant"
        if isinstance(delta.get("content"), list):
            _flatten_content(delta)
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if (thought := delta.get(field)) and isinstance(thought, str):
            self._write("reasoning", thought)
            self._reasoning_field = field
        if delta.get("reasoning_details") or delta.get("extra_content"):
            self._keep_state(delta)
        if delta.get("content"):
            self._write("text", delta["content"])
        if delta.get("refusal"):
            self._write("refusal", delta["refusal"])
        if delta.get("tool_calls"):
            mended = [self._fragment(fragment, whole) for fragment in delta["tool_calls"]]
            delta["tool_calls"] = [fragment for fragment in mended if fragment]
        if cited := [note["url_citation"] for note in delta.get("annotations") or () if "url_citation" in note]:
            self.blocks.note(Cited(tuple(openai_shapes.read_citation(note, 0) for note in cited)))
        for name in ("audio", "images", "function_call"):
            if delta.get(name):
                self.blocks.note(Unknown(name))

    def finish(self, reason: str, delta: Json, whole: bool) -> str:
        """The one true reason. Calls with no arguments get theirs here, in the chunk that ends them."""
        if _STOPS.get(reason) != "length":
            for call in [call for call in self._unfinished if not self.blocks.has_text(call)]:
                self.blocks.feed(call, "{}")
                if whole:
                    delta["tool_calls"][call.index].get("function", {})["arguments"] = "{}"
                else:
                    delta["tool_calls"] = [*(delta.get("tool_calls") or ()), _arguments(call.index, "{}")]
        if reason in _STOPS:
            self.reason = "length" if _STOPS[reason] == "length" else "content_filter"
        else:
            self.reason = "tool_calls" if self.announced else reason if reason == "function_call" else "stop"
        return self.reason

    def close(self) -> None:
        if self._prose == "reasoning":
            self._end_prose()
        if self._state:
            self.blocks.add(Reasoning("", self.reader.seal(self._state)))
            self._state = {}

    def _write(self, kind: str, text: str) -> None:
        if kind != self._prose:
            self._make_way()
            self.blocks.open(kind, Reasoning() if kind == "reasoning" else Text("", refusal=kind == "refusal"))
            self._prose = kind
        self.blocks.feed(kind, text)

    def _make_way(self) -> None:
        """Close what is finished, so that the next block need not wait."""
        self._end_prose()
        self.close()
        while self._unfinished and self.blocks.is_complete_call(self._unfinished[0]):
            self.blocks.close(self._unfinished.pop(0))

    def _end_prose(self) -> None:
        if self._prose == "reasoning":
            state = {self._reasoning_field: self.blocks.text_of("reasoning")} if self._reasoning_field else {}
            self.blocks.close("reasoning", seal=self.reader.seal(state | self._state))
            self._state = {}
        else:
            self.blocks.close(self._prose)
        self._prose = ""

    def _keep_state(self, delta: Json) -> None:
        """OpenRouter streams each of its details in pieces, and wants them back whole."""
        for piece in delta.get("reasoning_details") or ():
            details = self._state.setdefault("reasoning_details", [])
            last = details[-1] if details else {}
            key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type"))
            if key and (last.get("type"), last.get("index")) == (piece["type"], piece.get("index")):
                text = (last.get(key) or "") + (piece.get(key) or "")
                last.update({name: value for name, value in piece.items() if value}, **{key: text})
            else:
                details.append(dict(piece))
        if delta.get("extra_content"):
            self._state["extra_content"] = delta["extra_content"]

    def _fragment(self, fragment: Json, whole: bool) -> Json | None:
        kind = "custom" if fragment.get("custom") else "function"
        spec, key = fragment.get(kind) or {}, "input" if kind == "custom" else "arguments"
        text = spec.get(key) or ""
        text = text if isinstance(text, str) else wire.to_text(text)
        call = _Call(fragment.get("id") or "") if whole else self._call_of(fragment, spec.get("name"), text)
        if call.index >= 0:
            if call not in self.blocks and text.strip():
                raise failures.UpstreamError("server", "more arguments came for a tool call that was complete")
            if call in self.blocks:
                self.blocks.feed(call, text)
            return {"index": call.index, kind: {key: text}} if text else None
        call.early += text
        if not spec.get("name"):
            return None
        self._make_way()
        if fragment.get("extra_content"):
            self.blocks.add(Reasoning("", self.reader.seal({"call": fragment["extra_content"]})))
        admitted: Call = self.reader.calls.admit(call.given_id, spec["name"])
        call.index, self.announced = self.announced, self.announced + 1
        self._unfinished.append(call)
        self.blocks.open(call, admitted)
        self.blocks.feed(call, call.early)
        fragment |= {"id": admitted.id, "type": kind, kind: {**spec, "name": admitted.name, key: call.early}}
        return fragment if whole else fragment | {"index": call.index}

    def _call_of(self, fragment: Json, name: str | None, text: str) -> _Call:
        """A new id opens a new call. Otherwise the index decides, and with neither it is the latest call."""
        given_id, index = fragment.get("id") or "", fragment.get("index")
        call = self._latest if index is None else self._by_index.get(index)
        if given_id and call and call.given_id != given_id:
            call = self._by_id.get(given_id) if call.given_id else call
        elif call is None and not name:
            call = self._by_id.get(given_id)
        # Gemini's Chat endpoint sends whole calls, with blank ids and one index.
        opens_again = name and text.lstrip().startswith("{") and call and call.index >= 0
        if call is None or (opens_again and (call not in self.blocks or self.blocks.is_complete_call(call))):
            call = _Call(given_id)
        call.given_id = call.given_id or given_id
        self._latest = self._by_index[index] = call
        if given_id:
            self._by_id[given_id] = call
        return call


class ChatReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._choices = {0: _Choice(self, self.blocks)}
        self._sources: list[Any] = []

    def feed(self, payload: Json) -> None:
        self._read(payload, "delta")

    def whole(self, body: Json) -> None:
        self._read(body, "message")
        self.ended = True

    def on_done(self) -> None:
        self.ended = True
        if self.stop is None and self._choices[0].began:
            self.stop = "stop"

    def close(self) -> Stop | None:
        if self.stop is not None:
            self._choices[0].close()
            if self._sources:
                # Perplexity lists its sources once, for the whole answer.
                found = (
                    Source(s["url"], s.get("title") or "") if isinstance(s, dict) else Source(s) for s in self._sources
                )
                self.blocks.note(
                    Cited(tuple(Citation(source, 0, self.blocks.visible) for source in found if source.url))
                )
        return super().close()

    def reported(self) -> Reported:
        counts = self.counts
        cache, details = counts.get("prompt_tokens_details") or {}, counts.get("completion_tokens_details") or {}
        prompt, output = count(counts.get("prompt_tokens")), count(counts.get("completion_tokens"))
        # xAI and Gemini's Chat endpoint count reasoning only in the total.
        hidden = 0
        if prompt is not None and output is not None:
            hidden = max((count(counts.get("total_tokens")) or 0) - prompt - output, 0)
            output += hidden
        aliases = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
        return usage.report(
            prompt,
            output,
            read=cache.get("cached_tokens") or next((counts[name] for name in aliases if counts.get(name)), 0),
            written=cache.get("cache_write_tokens") or counts.get("cache_creation_input_tokens"),
            long=(cache.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens"),
            reasoning=details.get("reasoning_tokens") or counts.get("reasoning_tokens") or hidden,
            searches=(counts.get("server_tool_use_details") or {}).get("web_search_requests"),
        )

    def _read(self, payload: Json, key: str) -> None:
        if payload.get("error") or payload.get("object") == "error":
            raise failures.error_in(payload)
        whole = key == "message"
        if counts := payload.get("usage") or (payload.get("x_groq") or {}).get("usage"):
            usage.merge_counts(self.counts, counts)
            payload["usage"] = counts
        self._sources = payload.get("search_results") or payload.get("citations") or self._sources
        for entry in payload.get("choices") or ():
            index = entry["index"] = entry.get("index") or 0
            reason = entry.get("finish_reason") or ("stop" if whole else None)
            if entry.get("error") or reason in _FAILURES:
                raise failures.error_in(entry if entry.get("error") else f"generation ended with {reason}")
            if index not in self._choices:
                self._choices[index] = _Choice(self, Blocks())
            choice, delta = self._choices[index], entry.get(key) or {}
            choice.read(delta, whole)
            entry[key], entry["finish_reason"] = delta, reason and choice.finish(reason, delta, whole)
            if index and choice.blocks.take():
                self.blocks.note(Unknown("choices"))
            if reason and all(other.reason for other in self._choices.values()):
                self.stop = _STOPS.get(self._choices[0].reason, "stop")


def _arguments(index: int, text: str) -> Json:
    return {"index": index, "function": {"arguments": text}}


def _flatten_content(delta: Json) -> None:
    """Mistral's array of thinking and text chunks."""
    chunks = delta["content"]
    thoughts = [chunk["thinking"] for chunk in chunks if chunk.get("type") == "thinking"]
    delta["content"] = "".join(chunk.get("text") or "" for chunk in chunks if chunk.get("type") == "text")
    if thoughts:
        pieces = (t if isinstance(t, str) else "".join(piece.get("text") or "" for piece in t) for t in thoughts)
        delta["reasoning_content"] = "".join(pieces)
