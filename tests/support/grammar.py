"""One checker for each format's replies. It shares no gateway code, and asks more of a stream than the SDKs do.

`read` fails on an event that is out of order, and otherwise returns what a client would have seen.
"""

import json
import re
from dataclasses import dataclass, field

from .clients import STOPS
from .script import CHAT, GEMINI, MESSAGES, RESPONSES, Call, Usage


@dataclass
class Seen:
    text: str = ""
    refusal: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)  # arguments that are not JSON stay a str
    stop: str | None = None
    usage: Usage | None = None
    searches: list[str] = field(default_factory=list)
    citations: list[tuple[str, str]] = field(default_factory=list)  # a URL, and the words that it supports
    error: dict | None = None
    events: list = field(default_factory=list, compare=False, repr=False)  # for a whole reply, just the body

    def call(self, name, arguments, id):
        assert name
        assert not id or id not in [call.id for call in self.calls], "two calls share an id"
        try:
            self.calls.append(Call(name, json.loads(arguments) if isinstance(arguments, str) else arguments, id))
        except ValueError:
            self.calls.append(Call(name, arguments, id))


def read(format, body, *, stream=True, as_array=False):
    join, whole = READERS[format]
    seen = Seen()
    if stream:
        seen.events = json.loads(body) if as_array else _events(body, named=format in (MESSAGES, RESPONSES))
        reply = join(seen.events, seen)
    else:
        seen.events = [reply := json.loads(body)]
    whole(reply, seen)
    seen.stop = STOPS.get(seen.stop, seen.stop)
    if seen.stop == "end" and seen.calls and format in (RESPONSES, GEMINI):
        seen.stop = "tool"
    assert (seen.stop is None) != (seen.error is None), "a reply ends in one way: normally, or with an error"
    return seen


def _events(body, named):
    *frames, rest = body.decode().split("\n\n")
    assert not rest, "the stream ends inside an event"
    found = []
    for frame in frames:
        assert len(frame.splitlines()) == 1 + named, "a line ends where some clients would not expect it"
        name, data = re.fullmatch(r"(?:event: (.*)\n)?data: (.*)", frame).groups()
        found.append(data if data == "[DONE]" else json.loads(data))
        assert name == (found[-1]["type"] if named else None)
    return found


def _openai_usage(counts, prompt, output):
    assert all(type(counts[name]) is int for name in (prompt, output, "total_tokens"))
    assert counts["total_tokens"] == counts[prompt] + counts[output]
    read, written = (counts[f"{prompt}_details"][name] for name in ("cached_tokens", "cache_write_tokens"))
    reasoning = counts[f"{output}_details"]["reasoning_tokens"]
    return Usage(counts[prompt] - read - written, counts[output], read, written, reasoning)


def _join_chat(chunks, seen):
    *chunks, last = chunks
    seen.error = None if last == "[DONE]" else last["error"]
    message, calls, reason, counts = {}, [], None, None
    assert len({(chunk["id"], chunk["model"]) for chunk in chunks}) <= 1
    for position, chunk in enumerate(chunks):
        assert chunk["object"] == "chat.completion.chunk"
        assert not counts, "usage comes last"
        if not chunk["choices"]:
            assert reason
            counts = chunk["usage"]
            continue
        assert not reason, "content follows the finish reason"
        assert not chunk.get("usage")
        (choice,) = chunk["choices"]
        delta, reason = choice["delta"], choice["finish_reason"]
        assert choice["index"] == 0
        assert delta.get("role") == (None if position else "assistant")
        for name in ("content", "refusal", "reasoning_content", "reasoning"):
            message[name] = message.get(name, "") + (delta.get(name) or "")
        if delta.get("annotations"):
            assert "annotations" not in message, "the SDK cannot join two lists of annotations"
            message["annotations"] = delta["annotations"]
        for piece in delta.get("tool_calls") or ():
            if piece["index"] == len(calls):
                assert piece["id"]
                calls.append({**piece, "function": dict(piece["function"])})
            else:
                assert piece.keys() == {"index", "function"}, "a call is announced once"
                assert piece["function"].keys() == {"arguments"}
                calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
    return {"choices": [{"message": {**message, "tool_calls": calls}, "finish_reason": reason}], "usage": counts}


def _chat(reply, seen):
    message, seen.stop = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]
    assert seen.stop in (None, "stop", "tool_calls", "length", "content_filter")
    seen.text, seen.refusal = message.get("content") or "", message.get("refusal") or ""
    seen.reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    for call in message.get("tool_calls") or ():
        assert call["type"] == "function"
        seen.call(call["function"]["name"], call["function"]["arguments"], call["id"])
    for cited in (note["url_citation"] for note in message.get("annotations") or ()):
        seen.citations.append((cited["url"], seen.text[cited["start_index"] : cited["end_index"]]))
    seen.usage = reply["usage"] and _openai_usage(reply["usage"], "prompt_tokens", "completion_tokens")


def _join_responses(events, seen):
    assert events[0]["type"] == "response.created"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    added, done, streamed, parts = {}, {}, {}, set()
    for event in events[1:-1]:
        kind, index = event["type"].removeprefix("response."), event.get("output_index")
        assert kind not in ("created", "completed", "incomplete", "failed")
        if kind == "output_item.added":
            assert index not in added
            added[index] = event["item"]
        elif index is not None:
            assert index in added, f"{kind} comes before its item"
            assert index not in done, f"{kind} comes after its item"
            assert event.get("item_id", added[index]["id"]) == added[index]["id"]
        if kind == "content_part.added":
            parts.add((index, event["content_index"]))
        elif kind in ("output_text.delta", "refusal.delta", "function_call_arguments.delta"):
            assert "arguments" in kind or (index, event["content_index"]) in parts
            streamed[index] = streamed.get(index, "") + event["delta"]
        elif kind == "output_item.done":
            item = done[index] = event["item"]
            assert [item.get(key) for key in ("id", "call_id")] == [added[index].get(key) for key in ("id", "call_id")]
            assert streamed.get(index, _said(item)) == _said(item), "the deltas and the finished item disagree"
    reply = events[-1]["response"]
    assert events[-1]["type"] == f"response.{reply['status']}"
    if reply["status"] != "failed":
        assert added.keys() == done.keys(), "an item never finished"
        assert sorted(map(_said, reply["output"])) == sorted(map(_said, done.values()))
    return reply


def _said(item):
    if item["type"] == "message":
        return "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
    return item["arguments"] if item["type"] == "function_call" else ""


def _responses(reply, seen):
    if seen.error is None and reply["status"] == "failed":
        seen.error = reply["error"]
        return
    seen.stop = reply["incomplete_details"]["reason"] if reply["status"] == "incomplete" else reply["status"]
    seen.usage = _openai_usage(reply["usage"], "input_tokens", "output_tokens")
    for item in reply["output"]:
        if item["type"] == "function_call":
            seen.call(item["name"], item["arguments"], item["call_id"])
        elif item["type"] == "reasoning":
            seen.reasoning += "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
        elif item["type"] == "web_search_call":
            seen.searches.append(item["action"].get("query"))
        for part in item["content"] if item["type"] == "message" else ():
            seen.text, seen.refusal = seen.text + part.get("text", ""), seen.refusal + part.get("refusal", "")
            cited = [note for note in part.get("annotations") or () if note["type"] == "url_citation"]
            seen.citations += [(note["url"], part["text"][note["start_index"] : note["end_index"]]) for note in cited]


_FEEDS = {
    "text_delta": ("text", ["text"]),
    "citations_delta": ("citation", ["text"]),
    "thinking_delta": ("thinking", ["thinking"]),
    "signature_delta": ("signature", ["thinking"]),
    "input_json_delta": ("partial_json", ["tool_use", "server_tool_use"]),
}


def _join_messages(events, seen):
    events = [event for event in events if event["type"] != "ping"]
    order = " ".join(event["type"].removeprefix("content_block_") for event in events)
    block = "( start( delta)* stop)*"
    assert re.fullmatch(f"message_start{block}( message_delta message_stop|( start( delta)*)? error)", order), order
    reply = {**events[0]["message"], "content": list(events[0]["message"]["content"])}
    assert {"input_tokens", "output_tokens"} <= reply["usage"].keys()
    blocks = reply["content"]
    for event in events[1:]:
        if event["type"] == "content_block_start":
            blocks.append(dict(event["content_block"]))
        elif event["type"] == "content_block_delta":
            name, kinds = _FEEDS[event["delta"]["type"]]
            assert blocks[-1]["type"] in kinds
            if name == "citation":
                blocks[-1]["citations"] = [*(blocks[-1].get("citations") or ()), event["delta"][name]]
            else:
                blocks[-1][name] = blocks[-1].get(name, "") + event["delta"][name]
        elif event["type"] == "message_delta":
            reply |= {**event["delta"], "usage": event["usage"]}
        elif event["type"] == "error":
            seen.error = event["error"]
        assert event.get("index", len(blocks) - 1) == len(blocks) - 1
    return reply


def _messages(reply, seen):
    seen.stop, counts = reply["stop_reason"], reply["usage"]
    for block in reply["content"]:
        seen.text, seen.reasoning = seen.text + block.get("text", ""), seen.reasoning + block.get("thinking", "")
        seen.citations += [
            (cited["url"], cited["cited_text"]) for cited in block.get("citations") or () if "url" in cited
        ]
        if block["type"] == "tool_use":
            assert re.fullmatch(r"[\w-]+", block["id"])
            seen.call(block["name"], block.get("partial_json") or block["input"], block["id"])
        elif block["type"] == "server_tool_use" and block["name"] == "web_search":
            seen.searches.append((block["input"] or json.loads(block["partial_json"]))["query"])
    if seen.stop:
        cache = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        thinking = (counts.get("output_tokens_details") or {}).get("thinking_tokens", 0)
        seen.usage = Usage(counts["input_tokens"], counts["output_tokens"], *cache, thinking)


def _join_gemini(chunks, seen):
    *earlier, last = chunks
    assert not any("error" in chunk or _first(chunk).get("finishReason") for chunk in earlier)
    seen.error = last.get("error")
    parts = [part for chunk in chunks for part in _first(chunk).get("content", {}).get("parts", ())]
    grounding = {name: found for chunk in chunks for name, found in _first(chunk).get("groundingMetadata", {}).items()}
    return {**last, "candidates": [{**_first(last), "content": {"parts": parts}, "groundingMetadata": grounding}]}


def _first(chunk):
    return (chunk.get("candidates") or [{}])[0]


def _gemini(reply, seen):
    candidate = _first(reply)
    seen.stop = "refusal" if reply.get("promptFeedback", {}).get("blockReason") else candidate.get("finishReason")
    for part in candidate.get("content", {}).get("parts", ()):
        if call := part.get("functionCall"):
            assert isinstance(call.get("args", {}), dict)
            seen.call(call["name"], call.get("args", {}), call.get("id"))
        elif part.get("thought"):
            seen.reasoning += part.get("text", "")
        else:
            seen.text += part.get("text", "")
    grounding = candidate.get("groundingMetadata", {})
    seen.searches = [query for query in grounding.get("webSearchQueries", ()) if query]
    answer = seen.text.encode(errors="surrogatepass")
    for support in grounding.get("groundingSupports", ()):
        words = answer[support["segment"].get("startIndex", 0) : support["segment"]["endIndex"]].decode(
            errors="replace"
        )
        pages = [grounding["groundingChunks"][index].get("web") for index in support["groundingChunkIndices"]]
        seen.citations += [(page["uri"], words) for page in pages if page]
    if candidate.get("finishReason") or "usageMetadata" in reply:
        counts = reply["usageMetadata"]
        cached, thoughts = counts.get("cachedContentTokenCount", 0), counts.get("thoughtsTokenCount", 0)
        prompt = counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0)
        seen.usage = Usage(prompt - cached, counts.get("candidatesTokenCount", 0) + thoughts, cached, 0, thoughts)


READERS = {
    CHAT: (_join_chat, _chat),
    RESPONSES: (_join_responses, _responses),
    MESSAGES: (_join_messages, _messages),
    GEMINI: (_join_gemini, _gemini),
}
