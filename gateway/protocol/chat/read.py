"""Reads an upstream's Chat reply into neutral events.

Each chunk is also repaired in place into OpenAI's standard dialect, the only one that SDKs read.
"""

import re
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any

from gateway.protocol import arguments, failures, media_output, openai_shapes, usage, vendor_cost, wire
from gateway.protocol.codec import Reader
from gateway.protocol.events import Blocks, source_of
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Block, Citation, Reasoning, ReasoningState, Source, Stop, Text
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "sensitive", "refusal", "safety", "prohibited_content"), "refusal"),
}
_FAILURES = ("error", "network_error", "insufficient_system_resource", "abort", "malformed_function_call")
_REASONING = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_TOP_LEVEL_FIELDS = vendor_cost.PLACES | {"error", "x_groq", "search_results", "citations"}
_UNTRANSLATED = ("function_call", "executed_tools")
_EXTRAS = vendor_cost.PLACES | {"audio", "images", "executed_tools", "function_call"}
_CHOICE_FIELDS = ("delta", "message", "finish_reason")
_MAX_CHOICES = 128


class _Call:
    def __init__(self, given_id: str) -> None:
        self.given_id = given_id
        self.name = ""  # as much of it as has come
        self.opening = ""  # the arguments that came with its name
        self.early: list[str] = []  # arguments that came before the name
        self.index = -1  # its position among the calls sent to the client; -1 until it has a name


class _Choice:
    """Reads one entry of a reply's `choices`. Only a passthrough has more than one."""

    def __init__(self, reader: Reader, blocks: Blocks) -> None:
        # No reference to the reader is kept: a cycle would keep the reply's text until the collector next runs.
        self._issuer, self._calls = reader.issuer, reader.calls
        self.blocks, self._is_first = blocks, blocks is reader.blocks
        self.reason = ""
        self.began = False
        self.citations: list[Citation] = []
        self.released: list[Json] = []  # fragments with arguments that were held back, for a passthrough to forward
        self._holding: dict[_Call, None] = {}  # the calls with such arguments
        self._announced = 0
        self._text_field = ""  # the field that feeds the open text, refusal or reasoning block; also its key
        self._details: list[tuple[Json, list[str]]] = []  # OpenRouter's reasoning_details, with their text
        self._extra: Any = None
        self._by_index: dict[Any, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._latest: _Call | None = None
        self._unfinished: deque[_Call] = deque()
        self._nameless: set[_Call] = set()

    def read(self, delta: Json, whole: bool) -> None:
        # Fast path: nearly every chunk only continues the open block, perhaps beside some nulls.
        if self.began and (len(delta) == 1 or sum(map(bool, delta.values())) == 1):
            if self._text_field and type(text := delta.get(self._text_field)) is str and text:
                return self.blocks.feed(self._text_field, text)
            if delta.get("tool_calls"):
                return self._read_calls(delta, whole)
        if not self.began:
            self.began, delta["role"] = True, "assistant"
        elif "role" in delta:
            del delta["role"]  # the SDK would join them
        if type(content := delta.get("content")) is dict and content.get("type") in ("text", "thinking"):
            content = delta["content"] = [content]
        if type(content) is list:
            self._flatten(delta)
        else:
            self._read_reasoning(delta)
        if delta.get("extra_content"):
            self._extra = delta["extra_content"]
        if delta.get("content"):
            self._write("content", delta["content"])
        if delta.get("refusal"):
            self._write("refusal", delta["refusal"])
        if delta.get("annotations"):
            notes = wire.members(delta, "annotations", ("type",))
            cited = [note["url_citation"] for note in notes if note.get("url_citation")]
            self.citations += map(openai_shapes.read_citation, cited)
        if (old := delta.get("function_call")) and not delta.get("tool_calls") and self._answers_tools(old):
            delta["tool_calls"] = [{"function": delta.pop("function_call")}]
        if delta.get("tool_calls"):
            self._read_calls(delta, whole)
        for name in _UNTRANSLATED:
            if delta.get(name):
                self.blocks.skip(name)
        return None

    @property
    def has_calls(self) -> bool:
        return self._latest is not None

    def is_empty(self) -> bool:
        return not (self._text_field or self._latest or self.blocks.done)

    def read_transcript(self, text: str | None) -> None:
        """Add the words of a spoken answer as its text, and close what would hold back the media that follow."""
        if text:
            self._write("content", text)
        self._close_finished()

    def finish(self, entry: Json, whole: bool) -> None:
        """Normalise the finish reason. OpenRouter can say "tool_calls" where its vendor said that the limit was hit."""
        reason = entry["finish_reason"]
        stop = next((_STOPS[word] for word in (self.reason, *_reasons(entry)) if word in _STOPS), None)
        if stop:
            self.reason = "length" if stop == "length" else "content_filter"
        else:
            self.reason = "tool_calls" if self._announced else reason if reason == "function_call" else "stop"
        entry["finish_reason"] = self.reason
        self.release_all()
        calls = (entry["message"].get("tool_calls") or []) if whole else []
        for call in calls[:-1] if stop == "length" else calls:
            if call["type"] == "function" and not call["function"]["arguments"].strip():
                call["function"]["arguments"] = "{}"

    def release_all(self) -> None:
        while self._holding:
            self._release(self._holding.popitem()[0])

    def close(self) -> None:
        if self._nameless and self.reason != "length":
            raise failures.UpstreamError("server", "a tool call came without a name")
        self._close_text()
        self._cite()

    def _answers_tools(self, function_call: Json) -> bool:
        """Whether a call in the deprecated form is of one of the request's `tools`, and not of its `functions`."""
        name = function_call.get("name")
        return self._calls.is_declared(name) if name else self._latest is not None

    def _read_reasoning(self, delta: Json) -> None:
        pieces = [self._detail(piece) for piece in wire.members(delta, "reasoning_details", ("type",))]
        for field in _REASONING:
            if (thought := delta.get(field)) and type(thought) is str:
                return self._write(field, thought)
        if any(pieces):
            self._write(self._text_field if self._text_field in _REASONING else "reasoning_details", "".join(pieces))
        return None

    def _flatten(self, delta: Json) -> None:
        """Convert an array of thinking and text chunks, as Mistral sends, to the standard string fields."""
        chunks = [{"type": "text", "text": chunk} if type(chunk) is str else chunk for chunk in delta["content"]]
        thoughts = [wire.members(chunk, "thinking", ("text",)) for chunk in chunks if chunk.get("type") == "thinking"]
        delta["content"] = "".join(chunk.get("text") or "" for chunk in chunks if chunk.get("type") == "text")
        pieces = (t if isinstance(t, str) else "".join(piece.get("text") or "" for piece in t) for t in thoughts)
        if thought := "".join(pieces):
            delta["reasoning_content"] = thought
        self._read_reasoning(delta)

    def _detail(self, piece: Json) -> str:
        """Collect a piece of OpenRouter's `reasoning_details`, which stream in pieces but must be returned whole."""
        key = _DETAIL_TEXTS.get(piece.get("type", ""))
        text = (piece.get(key) or "") if key else ""
        last, texts = self._details[-1] if self._details else ({}, [])
        if key and (last.get("type"), last.get("index")) == (piece["type"], piece.get("index")):
            last |= {name: value for name, value in piece.items() if value}
            texts.append(text)
        else:
            self._details.append((dict(piece), [text]))
        return text

    def _write(self, field: str, text: str) -> None:
        if field != self._text_field:
            self._close_finished(keep_state=field not in ("content", "refusal"))
            block = Text("", refusal=field == "refusal") if field in ("content", "refusal") else Reasoning()
            self.blocks.open(field, block)
            self._text_field = field
        self.blocks.feed(field, text)

    def _close_finished(self, keep_state: bool = False) -> None:
        """Close the blocks that are finished, so that the next block need not wait."""
        self._close_text(keep_state)
        while self._unfinished and self.blocks.is_complete_call(self._unfinished[0]):
            self._release(self._unfinished[0])
            self.blocks.close(self._unfinished.popleft())

    def _release(self, call: _Call) -> None:
        if text := self.blocks.release(call):
            self.released.append({"index": call.index, "function": {"arguments": text}})

    def _feed(self, call: _Call, text: str, streams_json: bool) -> str:
        if streams_json:
            text = self.blocks.feed_arguments(call, text)
            if self.blocks.is_holding(call):
                self._holding[call] = None
            return text
        self.blocks.feed(call, text)
        return text

    def _close_text(self, keep_state: bool = False) -> None:
        """Close the open text or reasoning block, and emit the reasoning state collected so far.

        With `keep_state`, the state is kept for a reasoning block that is about to open.
        """
        field, self._text_field = self._text_field, ""
        state = {} if keep_state else self._take_state()
        if field in ("", "content", "refusal"):
            self.blocks.close(field)
            if field:
                self._cite()
            if state:
                self.blocks.add(Reasoning("", ReasoningState(self._issuer, state)))
        else:
            shown = {field: self.blocks.text_of(field)} if field in _REASONING else {}
            self.blocks.close(field, seal=ReasoningState(self._issuer, shown | state))

    def _take_state(self) -> Json:
        for detail, texts in self._details:
            if len(texts) > 1:
                detail[_DETAIL_TEXTS[detail["type"]]] = "".join(texts)
        details = [detail for detail, _ in self._details]
        state = wire.present(reasoning_details=details or None, extra_content=self._extra)
        self._details, self._extra = [], None
        return state

    def _cite(self) -> None:
        self.blocks.cite(self.citations)
        self.citations = []

    def _read_calls(self, delta: Json, whole: bool) -> None:
        pieces = delta["tool_calls"]
        for piece in (pieces,) if type(pieces) is dict else pieces:
            if repaired := self._fragment(piece, whole):
                self.released.append(repaired)
        delta["tool_calls"], self.released = self.released, []

    def _fragment(self, fragment: Json, whole: bool) -> Json | None:
        kind, key = ("custom", "input") if fragment.get("custom") else ("function", "arguments")
        spec = fragment.get(kind) or {}
        name, text = spec.get("name"), spec.get(key) or ""
        text = text if type(text) is str else wire.to_text(text)
        if whole:
            text = arguments.mended(text) if kind == "function" else text
            if self._is_first and self._calls.is_repeat(fragment.get("id"), name, text):
                return None
        call = _Call(fragment.get("id") or "") if whole else self._call_of(fragment, name, text)
        if text == "null" and kind == "function" and not call.early and not self.blocks.has_text(call):
            text = "{}"  # Groq's word for no arguments
        if call.index >= 0:
            if call in self.blocks:
                text = self._feed(call, text, kind == "function")
            elif text.strip() in ("", "{}", call.opening.strip()):
                text = ""
            else:
                raise failures.UpstreamError("server", "more arguments came for a tool call that was complete")
            repaired = {"index": call.index, kind: {key: text}}
            # A signature that comes after its call has begun. Only a passthrough can forward it.
            if fragment.get("extra_content"):
                return repaired | {"extra_content": fragment["extra_content"]}
            return repaired if text else None
        if text:
            call.early.append(text)
        if name:
            call.name = name if name.startswith(call.name) else call.name + name
        name = "" if not (whole or text) and call.name and self._calls.is_partial(call.name) else call.name
        if not name:
            if text or call.given_id or call.name:
                self._nameless.add(call)
            return None
        self._nameless.discard(call)
        self._close_finished()
        if fragment.get("extra_content"):
            self.blocks.add(Reasoning("", ReasoningState(self._issuer, {"call": fragment["extra_content"]})))
        admitted, text = self._calls.admit(call.given_id, name), "".join(call.early)
        call.index, self._announced = self._announced, self._announced + 1
        self._unfinished.append(call)
        self.blocks.open(call, admitted)
        call.opening, text = text, self._feed(call, text, kind == "function" and not whole)
        fragment |= {"id": admitted.id, "type": kind, kind: {**spec, "name": admitted.name, key: text}}
        return fragment if whole else fragment | {"index": call.index}

    def _call_of(self, fragment: Json, name: str | None, text: str) -> _Call:
        """Find a fragment's call. A new id opens a new call; otherwise the index decides, or else it is the latest."""
        given_id, index = fragment.get("id") or "", fragment.get("index")
        call = self._latest if index is None else self._by_index.get(index)
        if given_id and call and call.given_id and call.given_id != given_id:
            # Some hosts make up an id for every piece of the arguments.
            goes_on = text and not self._is_complete(call)
            goes_on = goes_on and (not name or (name == call.name and wire.to_object(text) is None))
            call = self._by_id.get(given_id) or (call if goes_on else None)
        elif call is None and not name:
            # Others give each piece a new index.
            latest = self._latest if text and not given_id else None
            is_open = latest and latest.index >= 0 and not self._is_complete(latest)
            call = latest if is_open else self._by_id.get(given_id)
        elif call is None and (earlier := self._by_id.get(given_id)) and earlier.name == name:
            call = earlier if text and text == (self.blocks.text_of(earlier) or earlier.opening) else None
        # Gemini's Chat endpoint sends whole calls, with blank ids and one index. Other hosts send a call again.
        is_another = call and name and text.lstrip().startswith("{") and self._is_complete(call)
        if call is None or (is_another and not self._is_repeat(call, given_id, text)):
            call = _Call(given_id)
        call.given_id = call.given_id or given_id
        self._latest = self._by_index[index] = call
        if given_id:
            self._by_id[given_id] = call
        return call

    def _is_repeat(self, call: _Call, given_id: str, text: str) -> bool:
        sent = self.blocks.text_of(call) or call.opening
        same = sent == "{}" or wire.to_object(text) in ({}, wire.to_object(sent))
        return bool(given_id) and given_id == call.given_id and same

    def _is_complete(self, call: _Call) -> bool:
        return call.index >= 0 and (call not in self.blocks or self.blocks.is_complete_call(call))


class ChatReader(Reader):
    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        super().__init__(issuer, calls)
        self._choices = {0: _Choice(self, self.blocks)}
        self._sources: list[Any] = []
        self._tier: Any = None
        self._executed: set[tuple[int, str]] = set()  # Groq shows each call twice: as it starts, and with its result

    def feed(self, payload: Json, key: str = "delta") -> None:
        if not _TOP_LEVEL_FIELDS.isdisjoint(payload) or "choices" not in payload:
            self._read_top_level(payload)
        for entry in wire.members(payload, "choices", _CHOICE_FIELDS):
            index = entry["index"] = self.renumbered(entry, payload["choices"]) if entry.get("index") else 0
            choice = self._choices.get(index) or self._add_choice(index)
            # Hosts that fake a stream, or a whole reply, may keep the other form's field.
            other = None if entry.get(key) else entry.get("message") or entry.get("delta")
            delta = entry[key] = entry.get(key) or (other if other and choice.is_empty() else {})
            if "content_filter_offsets" in entry and _is_filtered(entry):
                entry["finish_reason"] = "content_filter"
            reason = entry["finish_reason"] = entry.get("finish_reason") or None
            if entry.get("error"):
                raise failures.error_in(entry)
            if reason and (failed := next((word for word in _reasons(entry) if word in _FAILURES), None)):
                raise failures.UpstreamError("server", f"generation ended with {failed.upper()}")
            choice.read(delta, key == "message")
            if not _EXTRAS.isdisjoint(delta):
                self._read_extras(delta, index)
            if "usage" in entry or reason:
                self.take_cost(entry)
            if index and choice.blocks.take():
                self.blocks.skip("choices")
            if reason or key == "message":
                choice.finish(entry, key == "message")
                usage.merge_counts(self.counts, entry.get("usage") or {})  # where Moonshot puts it
                self._tier = payload.get("service_tier") or self._tier
                if all(other.reason for other in self._choices.values()):
                    self.stop = _STOPS.get(self._choices[0].reason, "stop")
            if choice.released:
                delta["tool_calls"], choice.released = [*(delta.get("tool_calls") or ()), *choice.released], []

    def whole(self, body: Json) -> None:
        if not wire.members(body, "choices", _CHOICE_FIELDS):
            self.refuse(body)
        if self.has_one_answer and len(body["choices"]) > 1:
            _join_calls(body["choices"])
        self.feed(body, "message")
        self.ended = True

    def on_done(self) -> None:
        self.ended = True
        if self.stop is None and self._choices[0].began:
            self.stop = _STOPS.get(self._choices[0].reason, "stop")

    def close(self) -> Stop | None:
        if self.stop is not None:
            for index, choice in self._choices.items():
                choice.release_all()
                if choice.released:
                    entry = {"index": index, "delta": {"tool_calls": choice.released}, "finish_reason": None}
                    self.inserted.append({"choices": [entry]})
            first = self._choices[0]
            if not first.citations:
                # Perplexity and xAI list their sources once, for the whole answer.
                found = (source_of(s) if isinstance(s, dict) else Source(str(s)) for s in self._sources)
                first.citations = [Citation(source, 0, self.blocks.visible) for source in found]
            first.close()
        return super().close()

    def reported(self) -> Reported:
        return self.with_extras(openai_shapes.read_tokens(self.counts, self._tier))

    def received(self) -> list[Block]:
        others = (choice.blocks.so_far() for index, choice in self._choices.items() if index)
        return list(chain(super().received(), *others))

    def _belongs_to_first(self, entry: Json, listed: Sequence[Json]) -> bool:
        """Whether a choice is part of the first answer. Hosts that serve Claude may make a choice of each call."""
        has_own_calls = self._choices[0].has_calls and not any(self._is_first.values())
        return (_has_only_calls(entry.get("delta")) and not has_own_calls) or super()._belongs_to_first(entry, listed)

    def _read_extras(self, delta: Json, index: int) -> None:
        self.take_cost(delta)
        if type(legacy_call := delta.get("function_call")) is dict:
            self.other_text[index].append(str(legacy_call.get("arguments") or ""))
        for call in delta.get("executed_tools") or ():
            if (key := (index, str(call.get("index")))) not in self._executed:
                self._executed.add(key)
                self.tool_calls.saw(call.get("type"))
        images, audio = delta.get("images") or (), delta.get("audio") or {}
        for _ in images:
            self.tool_calls.saw_image()
        if index or not (images or audio):
            return
        self._choices[0].read_transcript(audio.get("transcript"))
        for image in images:
            self.add_media(media_output.from_data_url((image.get("image_url") or {}).get("url") or ""), "images")
        if audio.get("data"):
            self.add_media(media_output.speech(audio["data"]), "audio")

    def _read_top_level(self, payload: Json) -> None:
        groq = payload.get("x_groq") or {}
        self.take_cost(payload)
        self.take_cost(groq)
        if payload.get("error") or payload.get("object") == "error" or groq.get("error"):
            raise failures.error_in(groq if groq.get("error") else payload)
        counts = payload.get("usage") or groq.get("usage")
        # A chunk of zeros after the real figures is a placeholder.
        if counts and (counts.get("total_tokens") != 0 or counts.get("prompt_tokens") or not self.counts):
            usage.merge_counts(self.counts, counts)
            payload["usage"], self._tier = counts, payload.get("service_tier") or self._tier
        for name in ("citations", "search_results"):  # the latter has titles too
            self._sources = wire.members(payload, name, ("url",), strings=True) or self._sources

    def _add_choice(self, index: int) -> _Choice:
        if index not in range(_MAX_CHOICES):
            raise ValueError("a choice's index is out of range")
        return self._choices.setdefault(index, _Choice(self, Blocks()))


def _has_only_calls(message: Json | None) -> bool:
    return bool(
        message and type(message.get("tool_calls")) is list and message["tool_calls"] and not message.get("content")
    )


def _join_calls(choices: list[Json]) -> None:
    """Make one choice of a whole answer whose text is in the first, and whose calls are in the others."""
    first, *others = (choice.get("message") for choice in choices)
    if first and not first.get("tool_calls") and all(map(_has_only_calls, others)):
        first["tool_calls"] = [call for other in others if other for call in other["tool_calls"]]
        choices[:] = [choices[-1] | {"index": 0, "message": first}]


def _is_filtered(entry: Json) -> bool:
    """Whether Azure's asynchronous filter blocks text that it has sent. It may say so after the finish reason."""
    found = (entry.get("content_filter_results") or {}).values()
    return any(one.get("filtered") for results in found for one in (results if type(results) is list else [results]))


def _reasons(entry: Json) -> list[str]:
    """The words of a choice's finish reasons, with `native_finish_reason` first.

    Gemini's Chat endpoint joins two, as in "content_filter: OTHER".
    """
    return re.findall(r"\w+", f"{entry.get('native_finish_reason')} {entry['finish_reason']}"[:200].lower())
