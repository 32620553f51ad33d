"""A script as a request in each format. With tool results, it has the shape of a coding agent's turn."""

import json
from typing import Any

from benchmarks.script import CHAT, GEMINI, MESSAGES, RESPONSES, RESULT_MARK, SPEECH, TRANSCRIPTION, Script

Json = dict[str, Any]
TOOLS = 20
_SOURCE = f"{RESULT_MARK}\n" + '    total += weigh(row["name"], "größe")  # a line of source\n' * 53
_ARGUMENTS = {"path": "src/module.py"}
_SCHEMA = {
    "type": "object",
    "properties": {
        name: {"type": "string", "description": f"The {name} to use. " * 4} for name in ("path", "pattern", "mode")
    },
    "required": ["path"],
}
_SEARCH_TOOLS: dict[str, Json] = {
    CHAT: {"type": "web_search"},
    RESPONSES: {"type": "web_search"},
    MESSAGES: {"type": "web_search_20250305", "name": "web_search"},
    GEMINI: {"googleSearch": {}},
}
_SYSTEM = "You are a careful assistant. Answer in few words."
_BOUNDARY = "5c1f0e7ab3d94268"


def content_type(wire_format: str) -> str:
    return f"multipart/form-data; boundary={_BOUNDARY}" if wire_format == TRANSCRIPTION else "application/json"


def question(
    wire_format: str, model: str, script: Script, stream: bool, stored: int = 0, previous: str = ""
) -> tuple[str, bytes]:
    """The path and the body.

    A number in `stored` asks for the response to be kept, and makes the prompt its own. `previous` is the id of a
    stored response to continue.
    """
    if wire_format == TRANSCRIPTION:
        return "/v1/audio/transcriptions", _form(model, script)
    if wire_format == SPEECH:
        return "/v1/audio/speech", json.dumps({"model": model, "input": script.prompt, "voice": "alloy"}).encode()
    tools = [{"name": f"tool_{n}", "description": "Reads a file. " * 40} for n in range(TOOLS)]
    calls = [(f"call_{n:024}", f"tool_{n % TOOLS}") for n in range(script.tool_results)]
    path, build = _BUILDERS[wire_format]
    prompt = f"{script.prompt} {stored}" if stored else script.prompt
    body = build(prompt, calls, tools if calls else [], min(script.output_tokens + 16, 4096))
    if stored:
        body["store"] = True
    if previous:
        body["previous_response_id"] = previous
    if script.searches:
        body["tools"].append(_SEARCH_TOOLS[wire_format])
    if wire_format == GEMINI:
        path += f"{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    else:
        body |= {"model": model, "stream": stream}
    if wire_format == CHAT and stream:
        body["stream_options"] = {"include_usage": True}
    return path, json.dumps({name: value for name, value in body.items() if value != []}, ensure_ascii=False).encode()


def _form(model: str, script: Script) -> bytes:
    part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    fields = f'{part}"model"\r\n\r\n{model}\r\n{part}"prompt"\r\n\r\n{script.prompt}\r\n'
    file = f'{part}"file"; filename="talk.wav"\r\nContent-Type: audio/wav\r\n\r\n'
    return (fields + file).encode() + script.upload + f"\r\n--{_BOUNDARY}--\r\n".encode()


def _chat(prompt: str, calls: list[tuple[str, str]], tools: list[Json], limit: int) -> Json:
    messages: list[Json] = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": prompt}]
    for call_id, name in calls:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(_ARGUMENTS)}}
        messages.append({"role": "assistant", "content": "Reading it.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": _SOURCE})
    declared = [{"type": "function", "function": {**tool, "parameters": _SCHEMA}} for tool in tools]
    return {"messages": messages, "tools": declared, "max_tokens": limit}


def _responses(prompt: str, calls: list[tuple[str, str]], tools: list[Json], limit: int) -> Json:
    items: list[Json] = [{"role": "user", "content": prompt}]
    for call_id, name in calls:
        items.append({"role": "assistant", "content": "Reading it."})
        items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(_ARGUMENTS)})
        items.append({"type": "function_call_output", "call_id": call_id, "output": _SOURCE})
    declared = [{"type": "function", **tool, "parameters": _SCHEMA} for tool in tools]
    return {"instructions": _SYSTEM, "input": items, "tools": declared, "max_output_tokens": limit, "store": False}


def _messages(prompt: str, calls: list[tuple[str, str]], tools: list[Json], limit: int) -> Json:
    messages: list[Json] = [{"role": "user", "content": prompt}]
    for call_id, name in calls:
        call = {"type": "tool_use", "id": call_id, "name": name, "input": _ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": _SOURCE}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "Reading it."}, call]})
        messages.append({"role": "user", "content": [result]})
    declared = [{**tool, "input_schema": _SCHEMA} for tool in tools]
    return {"system": _SYSTEM, "messages": messages, "tools": declared, "max_tokens": limit}


def _gemini(prompt: str, calls: list[tuple[str, str]], tools: list[Json], limit: int) -> Json:
    contents: list[Json] = [{"role": "user", "parts": [{"text": prompt}]}]
    for call_id, name in calls:
        call = {"functionCall": {"id": call_id, "name": name, "args": _ARGUMENTS}}
        result = {"functionResponse": {"id": call_id, "name": name, "response": {"output": _SOURCE}}}
        contents.append({"role": "model", "parts": [{"text": "Reading it."}, call]})
        contents.append({"role": "user", "parts": [result]})
    declared = [{**tool, "parametersJsonSchema": _SCHEMA} for tool in tools]
    return {
        "systemInstruction": {"parts": [{"text": _SYSTEM}]},
        "contents": contents,
        "tools": [{"functionDeclarations": declared}] if declared else [],
        "generationConfig": {"maxOutputTokens": limit},
    }


_BUILDERS = {
    CHAT: ("/v1/chat/completions", _chat),
    RESPONSES: ("/v1/responses", _responses),
    MESSAGES: ("/v1/messages", _messages),
    GEMINI: ("/v1beta/models/", _gemini),
}
