"""A script's reply as a vendor writes it in each format, and any reply as a client reads it.

Neither side uses the gateway's codecs, so a mistake in those cannot cancel itself out here.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.script import BEDROCK, CHAT, GEMINI, MESSAGES, RESPONSES, SPEECH, TRANSCRIPTION, Script

Json = dict[str, Any]
DONE = b"[DONE]"
_FLIP_HIGH_BIT = bytes(byte ^ 0x80 for byte in range(256))


class Reply(NamedTuple):
    opening: list[Json]
    delta: Callable[[str], Json]
    closing: list[Json | bytes]
    whole: Json


@dataclass
class Reading:
    text: str = ""
    stopped: bool = False  # with the normal stop reason
    terminated: bool = False  # by the format's last frame
    error: bool = False
    output_tokens: int | None = None  # or a transcript's seconds
    response_id: str = ""


def frame(payload: Json | bytes) -> bytes:
    if isinstance(payload, bytes):
        return b"data: %b\n\n" % payload
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return f"{name}data: {json.dumps(payload, separators=(',', ':'))}\n\n".encode()


def sound(text: str) -> bytes:
    """Bytes that are not text, from which `read` gets the text back."""
    return text.encode().translate(_FLIP_HIGH_BIT)


def failure(wire_format: str) -> Json:
    error = {"type": "api_error", "code": 500, "status": "INTERNAL", "message": "The vendor failed."}
    return {"type": "error", "error": error} if wire_format in (MESSAGES, RESPONSES) else {"error": error}


def read(wire_format: str, body: bytes, stream: bool) -> Reading:
    """A frame or document that was cut short is left out, as an SDK leaves it out."""
    if wire_format == SPEECH and stream:
        return Reading(body.translate(_FLIP_HIGH_BIT).decode("latin-1"))
    if stream:
        lines = body.replace(b"\r\n", b"\n").rpartition(b"\n\n")[0].split(b"\n")
        payloads = [line[5:].strip() for line in lines if line.startswith(b"data:")]
    else:
        payloads = [body]
    reading = Reading()
    for data in payloads:
        if data == DONE:
            reading.terminated = True
            continue
        try:
            payload = json.loads(data)
        except ValueError:
            reading.error = True
            continue
        if payload.get("error"):
            reading.error = True
        else:
            _READERS[wire_format](payload, reading)
            reading.terminated |= not stream
    return reading


def _write_chat(script: Script) -> Reply:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    prompt = script.input_tokens + script.cached_tokens
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": script.output_tokens,
        "total_tokens": prompt + script.output_tokens,
        "prompt_tokens_details": {"cached_tokens": script.cached_tokens, "audio_tokens": script.audio_tokens},
        **({"server_tool_use": {"web_search_requests": script.searches}} if script.searches else {}),
    }

    def chunk(finish: str | None = None, **delta: str) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    choice = {"index": 0, "message": {"role": "assistant", "content": script.text}, "finish_reason": "stop"}
    return Reply(
        [chunk(role="assistant", content="")],
        lambda text: chunk(content=text),
        [chunk("stop"), {**head, "choices": [], "usage": usage}, DONE],
        {**head, "object": "chat.completion", "choices": [choice], "usage": usage},
    )


def _read_chat(payload: Json, reading: Reading) -> None:
    for choice in payload["choices"]:
        reading.text += (choice.get("delta") or choice.get("message") or {}).get("content") or ""
        reading.stopped |= choice.get("finish_reason") == "stop"
    if usage := payload.get("usage"):
        reading.output_tokens = usage["completion_tokens"]


def _write_responses(script: Script) -> Reply:
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
    part = {"type": "output_text", "text": script.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    prompt = script.input_tokens + script.cached_tokens
    usage = {
        "input_tokens": prompt,
        "output_tokens": script.output_tokens,
        "total_tokens": prompt + script.output_tokens,
        "input_tokens_details": {"cached_tokens": script.cached_tokens, "audio_tokens": script.audio_tokens},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    whole |= {"tool_usage": {"web_search": {"num_requests": script.searches}}} if script.searches else {}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    begun = {**item, "status": "in_progress", "content": []}
    return Reply(
        [
            {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
            {"type": "response.output_item.added", "output_index": 0, "item": begun},
            {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        ],
        lambda text: {"type": "response.output_text.delta", **place, "delta": text},
        [
            {"type": "response.output_text.done", **place, "text": part["text"]},
            {"type": "response.content_part.done", **place, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ],
        whole,
    )


def _read_responses(payload: Json, reading: Reading) -> None:
    match payload.get("type"):
        case "response.output_text.delta":
            reading.text += payload["delta"]
        case "response.completed":
            reading.stopped = reading.terminated = True
            reading.output_tokens = payload["response"]["usage"]["output_tokens"]
            reading.response_id = payload["response"]["id"]
        case "response.failed":
            reading.error = True
        case None:
            reading.text = "".join(part["text"] for item in payload["output"] for part in item.get("content", ()))
            reading.stopped = payload["status"] == "completed"
            reading.output_tokens, reading.response_id = payload["usage"]["output_tokens"], payload["id"]


def _write_messages(script: Script) -> Reply:
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "stop_sequence": None}
    first = {"input_tokens": script.input_tokens, "cache_read_input_tokens": script.cached_tokens, "output_tokens": 1}
    last: Json = {**first, "output_tokens": script.output_tokens}
    last |= {"server_tool_use": {"web_search_requests": script.searches}} if script.searches else {}
    return Reply(
        [
            {"type": "message_start", "message": {**head, "content": [], "stop_reason": None, "usage": first}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        ],
        lambda text: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": last},
            {"type": "message_stop"},
        ],
        {**head, "content": [{"type": "text", "text": script.text}], "stop_reason": "end_turn", "usage": last},
    )


def _read_messages(payload: Json, reading: Reading) -> None:
    fields = payload.get("delta", payload)
    reading.text += fields.get("text", "") + "".join(block.get("text", "") for block in fields.get("content", ()))
    reading.stopped |= fields.get("stop_reason") == "end_turn"
    reading.terminated |= payload["type"] == "message_stop"
    if usage := payload.get("usage"):
        reading.output_tokens = usage["output_tokens"]


def _write_gemini(script: Script) -> Reply:
    audio = {"modality": "AUDIO", "tokenCount": script.audio_tokens}
    grounding = {"webSearchQueries": [f"query {number}" for number in range(script.searches)]}
    prompt = script.input_tokens + script.cached_tokens
    usage = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": script.cached_tokens,
        "candidatesTokenCount": script.output_tokens,
        "totalTokenCount": prompt + script.output_tokens,
        **({"promptTokensDetails": [audio]} if script.audio_tokens else {}),
    }

    def chunk(text: str, **more: Any) -> Json:
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "index": 0, **more}
        return {"candidates": [candidate], "modelVersion": "scripted", "responseId": "1"}

    def last(text: str) -> Json:
        searched = {"groundingMetadata": grounding} if script.searches else {}
        return {**chunk(text, finishReason="STOP", **searched), "usageMetadata": usage}

    return Reply([], chunk, [last("")], last(script.text))


def _read_gemini(payload: Json, reading: Reading) -> None:
    for candidate in payload.get("candidates", ()):
        reading.text += "".join(part.get("text", "") for part in candidate.get("content", {}).get("parts", ()))
        if candidate.get("finishReason") == "STOP":
            reading.stopped = reading.terminated = True
    if usage := payload.get("usageMetadata"):
        reading.output_tokens = usage.get("candidatesTokenCount")


def _write_transcript(script: Script) -> Reply:
    whole = {"text": script.text, "usage": {"type": "duration", "seconds": script.output_tokens}}
    return Reply([], lambda text: {"type": "transcript.text.delta", "delta": text}, [], whole)


def _read_transcript(payload: Json, reading: Reading) -> None:
    reading.text, reading.stopped, reading.output_tokens = payload["text"], True, payload["usage"]["seconds"]


WRITERS = {CHAT: _write_chat, RESPONSES: _write_responses, MESSAGES: _write_messages, GEMINI: _write_gemini}
WRITERS |= {BEDROCK: _write_messages, TRANSCRIPTION: _write_transcript}
_READERS = {CHAT: _read_chat, RESPONSES: _read_responses, MESSAGES: _read_messages, GEMINI: _read_gemini}
_READERS |= {TRANSCRIPTION: _read_transcript}
