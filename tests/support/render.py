"""Writes a Turn or an Error as each vendor would.

Each writer is a generator: it yields the stream's events, with the turn's controls among them, and returns the
whole reply.
"""

import itertools
import json
import os

from .script import CHAT, END, GEMINI, MESSAGES, RESPONSES, Call, Error, Raw, Text, Thought, sse

ERROR_NAMES = {  # status: OpenAI's type, Anthropic's type, Gemini's status
    400: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("invalid_request_error", "authentication_error", "UNAUTHENTICATED"),
    402: ("insufficient_quota", "billing_error", "RESOURCE_EXHAUSTED"),
    403: ("invalid_request_error", "permission_error", "PERMISSION_DENIED"),
    404: ("invalid_request_error", "not_found_error", "NOT_FOUND"),
    413: ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
    429: ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
    503: ("server_error", "api_error", "UNAVAILABLE"),
    529: ("server_error", "overloaded_error", "UNAVAILABLE"),
}


def envelope(format, error):
    openai, anthropic, gemini = ERROR_NAMES.get(error.status, ("server_error", "api_error", "INTERNAL"))
    if format == MESSAGES:
        return {"type": "error", "error": {"type": anthropic, "message": error.message}}
    if format == GEMINI:
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code}] if error.code else []
        return {"error": {"code": error.status, "message": error.message, "status": gemini, "details": details}}
    return {"error": {"message": error.message, "type": openai, "param": None, "code": error.code}}


def render(reply, request):
    """The Raw reply that a Turn or an Error is for this request."""
    if isinstance(reply, Error):
        return Raw(envelope(request.format, reply), status=reply.status, headers=reply.headers, chunked=False)
    writer, steps = WRITERS[request.format](reply, request), []
    try:
        while True:
            steps.append(next(writer))
    except StopIteration as finished:
        whole = finished.value
    if request.stream:
        return Raw(*_frames(steps, request.format), before=reply.before, headers=reply.headers)
    controls = [step for step in steps if not isinstance(step, dict | str)]
    errors = [step for step in controls if isinstance(step, Error)]
    if errors:
        return render(errors[0], request)
    return Raw(whole, before=[*reply.before, *controls], headers=reply.headers, chunked=False)


def _frames(steps, format):
    numbers = itertools.count()

    def frame(data):
        if format == RESPONSES:
            data = {**data, "sequence_number": next(numbers)}
        return sse(data).replace("\n", "\r\n") if format == GEMINI else sse(data)

    for step in steps:
        if isinstance(step, Error) and format == RESPONSES:
            error = {**envelope(format, step)["error"], "code": step.code or "server_error"}
            yield frame({"type": "error", "error": error})
            yield frame(
                {"type": "response.failed", "response": {**steps[0]["response"], "status": "failed", "error": error}}
            )
            yield END
        elif isinstance(step, Error):
            yield from (frame(envelope(format, step)), END)
        else:
            yield frame(step) if isinstance(step, dict | str) else step


def _blocks(turn):
    """The turn's parts, with each run of text, and the controls inside it, gathered in a list."""
    run = []
    for part in turn.parts:
        if isinstance(part, str | Text):
            run.append(part.text if isinstance(part, Text) else part)
        elif run and not isinstance(part, Thought | Call):
            run.append(part)
        else:
            yield from ([run, part] if run else [part])
            run = []
    if run:
        yield run


def _deltas(run, event):
    return [event(piece) if isinstance(piece, str) else piece for piece in run]


def _joined(run):
    return "".join(piece for piece in run if isinstance(piece, str))


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _object(call):
    return call.arguments if isinstance(call.arguments, dict) else {}


def _id(prefix):
    return prefix + os.urandom(12).hex()


def _chat(turn, request):
    head = {"id": _id("chatcmpl-"), "object": "chat.completion.chunk", "created": 1, "model": request.model}
    message = {"role": "assistant", "content": None}

    def chunk(finish=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    for block in _blocks(turn):
        if isinstance(block, list):
            message["content"] = (message["content"] or "") + _joined(block)
            yield from _deltas(block, lambda text: chunk(content=text))
        elif isinstance(block, Thought):
            message["reasoning_content"] = message.get("reasoning_content", "") + block.text
            yield from (chunk(reasoning_content=half) for half in _halves(block.text))
        elif isinstance(block, Call):
            calls = message.setdefault("tool_calls", [])
            call = {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": ""}}
            yield chunk(tool_calls=[{"index": len(calls), **call}])
            for half in _halves(_arguments(block)):
                yield chunk(tool_calls=[{"index": len(calls), "function": {"arguments": half}}])
            calls.append({**call, "function": {"name": block.name, "arguments": _arguments(block)}})
        else:
            yield block
    finish = {"end": "stop", "tool": "tool_calls", "length": "length", "refusal": "content_filter"}[turn.stop]
    yield chunk(finish)
    whole = {
        **head,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }
    if used := turn.usage:
        whole["usage"] = {
            "prompt_tokens": used.prompt,
            "completion_tokens": used.output,
            "total_tokens": used.prompt + used.output,
            "prompt_tokens_details": {"cached_tokens": used.cache_read, "cache_write_tokens": used.cache_write},
            "completion_tokens_details": {"reasoning_tokens": used.reasoning},
        }
        if (request.json.get("stream_options") or {}).get("include_usage"):
            yield {**head, "choices": [], "usage": whole["usage"]}
    yield "[DONE]"
    return whole


def _responses(turn, request):
    head = {"id": _id("resp_"), "object": "response", "created_at": 1, "model": request.model, "error": None}
    head |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "usage": None}
    for name in ("response.created", "response.in_progress"):
        yield {"type": name, "response": {**head, "status": "in_progress", "output": []}}
    output = []
    for block in _blocks(turn):
        if isinstance(block, list | Thought | Call):
            output.append((yield from _responses_item(block, len(output), request)))
        else:
            yield block
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(turn.stop)
    whole = {**head, "output": output, "status": "incomplete" if reason else "completed"}
    whole["incomplete_details"] = reason and {"reason": reason}
    if used := turn.usage:
        whole["usage"] = {
            "input_tokens": used.prompt,
            "output_tokens": used.output,
            "total_tokens": used.prompt + used.output,
            "input_tokens_details": {"cached_tokens": used.cache_read, "cache_write_tokens": used.cache_write},
            "output_tokens_details": {"reasoning_tokens": used.reasoning},
        }
    yield {"type": "response." + whole["status"], "response": whole}
    return whole


def _responses_item(block, index, request):
    def event(name, **fields):
        place = {} if "item" in fields else {"item_id": item["id"]}
        return {"type": "response." + name, "output_index": index, **place, **fields}

    if isinstance(block, list):
        part = {"type": "output_text", "text": _joined(block), "annotations": []}
        item = {"type": "message", "id": _id("msg_"), "role": "assistant", "status": "completed", "content": [part]}
        yield event("output_item.added", item={**item, "status": "in_progress", "content": []})
        yield event("content_part.added", content_index=0, part={**part, "text": ""})
        yield from _deltas(block, lambda text: event("output_text.delta", content_index=0, delta=text, logprobs=[]))
        yield event("output_text.done", content_index=0, text=part["text"], logprobs=[])
        yield event("content_part.done", content_index=0, part=part)
    elif isinstance(block, Thought):
        summary = [{"type": "summary_text", "text": block.text}] if block.text else []
        item = {"type": "reasoning", "id": _id("rs_"), "summary": summary, "encrypted_content": block.signature}
        yield event("output_item.added", item={**item, "summary": [], "encrypted_content": "unfinished"})
        for part in summary:
            yield event("reasoning_summary_part.added", summary_index=0, part={**part, "text": ""})
            yield from (event("reasoning_summary_text.delta", summary_index=0, delta=h) for h in _halves(block.text))
            yield event("reasoning_summary_text.done", summary_index=0, text=block.text)
            yield event("reasoning_summary_part.done", summary_index=0, part=part)
    else:
        # A call takes the form in which its tool was declared. A custom tool's input is the call's one argument.
        tool = request.tools.get(block.name, {})
        if tool.get("type") == "custom":
            kind, key, events = "custom_tool_call", "input", "custom_tool_call_input"
            value = block.arguments if isinstance(block.arguments, str) else next(iter(block.arguments.values()))
        else:
            kind, key, events, value = "function_call", "arguments", "function_call_arguments", _arguments(block)
        item = {"type": kind, "id": _id("fc_" if key == "arguments" else "ctc_"), "call_id": block.id}
        item |= {"name": block.name, key: value, "status": "completed"}
        item |= {"namespace": tool["namespace"]} if "namespace" in tool else {}
        yield event("output_item.added", item={**item, key: "", "status": "in_progress"})
        yield from (event(events + ".delta", delta=half) for half in _halves(value))
        yield event(events + ".done", **{key: value})
    yield event("output_item.done", item=item)
    return item


def _messages(turn, request):
    head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": request.model, "stop_sequence": None}
    first = last = {}
    if used := turn.usage:
        counts = {"input_tokens": used.input, "output_tokens": 1}
        counts |= {"cache_read_input_tokens": used.cache_read, "cache_creation_input_tokens": used.cache_write}
        details = {"output_tokens_details": {"thinking_tokens": used.reasoning}}
        first, last = {"usage": counts}, {"usage": {**counts, "output_tokens": used.output, **details}}
    yield {"type": "message_start", "message": {**head, "content": [], "stop_reason": None, **first}}
    content = []

    def delta(kind, **fields):
        return {"type": "content_block_delta", "index": len(content), "delta": {"type": kind, **fields}}

    for block in _blocks(turn):
        if isinstance(block, list):
            done, blank = {"type": "text", "text": _joined(block)}, {"text": ""}
            deltas = _deltas(block, lambda text: delta("text_delta", text=text))
        elif isinstance(block, Thought) and block.redacted:
            done, blank, deltas = {"type": "redacted_thinking", "data": block.signature}, {}, []
        elif isinstance(block, Thought):
            done = {"type": "thinking", "thinking": block.text, "signature": block.signature}
            blank = {"thinking": "", "signature": ""}
            deltas = [delta("thinking_delta", thinking=half) for half in _halves(block.text)]
            deltas.append(delta("signature_delta", signature=block.signature))
        elif isinstance(block, Call):
            done, blank = (
                {"type": "tool_use", "id": block.id, "name": block.name, "input": _object(block)},
                {"input": {}},
            )
            deltas = [delta("input_json_delta", partial_json=half) for half in ["", *_halves(_arguments(block))]]
        else:
            yield block
            continue
        yield {"type": "content_block_start", "index": len(content), "content_block": {**done, **blank}}
        yield from deltas
        yield {"type": "content_block_stop", "index": len(content)}
        content.append(done)
    reason = {"end": "end_turn", "tool": "tool_use", "length": "max_tokens", "refusal": "refusal"}[turn.stop]
    yield {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, **last}
    yield {"type": "message_stop"}
    return {**head, "content": content, "stop_reason": reason, **last}


def _gemini(turn, request):
    head = {"modelVersion": request.model, "responseId": _id("")}
    parts, signature = [], {}

    def chunk(parts, **candidate):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **candidate}], **head}

    for part in turn.parts:
        if isinstance(part, Thought):
            signature = {"thoughtSignature": part.signature}
            new = [{"text": part.text, "thought": True}] if part.text else []
        elif isinstance(part, Call):
            # Gemini 3 signs the first call of a step even when it shows no thought.
            if not signature and not any("functionCall" in earlier for earlier in parts):
                signature = {"thoughtSignature": turn.signature}
            new = [{"functionCall": {"id": part.id, "name": part.name, "args": _object(part)}, **signature}]
            signature = {}
        elif isinstance(part, Text):
            new, signature = [{"text": part.text}], {"thoughtSignature": part.signature}
        elif isinstance(part, str):
            new = [{"text": part}]
        else:
            yield part
            continue
        parts += new
        yield from (chunk([one]) for one in new)
    if used := turn.usage:
        counts = {
            "promptTokenCount": used.prompt,
            "cachedContentTokenCount": used.cache_read,
            "candidatesTokenCount": used.output - used.reasoning,
            "thoughtsTokenCount": used.reasoning,
            "totalTokenCount": used.prompt + used.output,
        }
        head["usageMetadata"] = {name: count for name, count in counts.items() if count}
    reason = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(turn.stop, "STOP")
    yield chunk([{"text": "", **signature}], finishReason=reason)
    return chunk([*parts[:-1], {**parts[-1], **signature}] if parts else [], finishReason=reason)


WRITERS = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages, GEMINI: _gemini}
