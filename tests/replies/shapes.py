"""Short ways to write upstream frames that no well-behaved vendor would send."""

import pytest

from tests.support import CHAT, FORMATS
from tests.support.pipe import pipe, stream_of

every_client = pytest.mark.parametrize("client", FORMATS)


def both_ways(upstream, client, chunks, **options):
    """What a streaming client and a waiting one see of the same upstream bytes, which must be the same."""
    streamed, whole = (pipe(upstream, client, chunks, stream=stream, **options) for stream in (True, False))
    assert streamed.error is whole.error is None
    assert streamed.usage == whole.usage
    for name in ("text", "refusal", "calls", "stop", "usage"):
        assert getattr(streamed.seen, name) == getattr(whole.seen, name), name
    by_sdk = streamed.by_sdk()
    assert (by_sdk.text, by_sdk.calls, by_sdk.stop) == (streamed.seen.text, streamed.seen.calls, streamed.seen.stop)
    return streamed


def chunk(finish=None, usage=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c1", "object": "chat.completion.chunk", "choices": [choice], "usage": usage}


def piece(index=None, id=None, name=None, arguments=None):
    """A chunk with one fragment of a call. What is None is left out."""
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    fragment = {key: value for key, value in {"index": index, "id": id}.items() if value is not None}
    return chunk(tool_calls=[fragment | ({"function": function} if function else {})])


def from_chat(client, *chunks, finish="tool_calls"):
    return both_ways(CHAT, client, stream_of(*chunks, *([chunk(finish)] if finish else []), "[DONE]"))


def candidate(*parts, usage=None, **more):
    found = {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}]}
    return found | ({"usageMetadata": usage} if usage else {})


def message(*events, stop="end_turn", first=None, last=None):
    head = {"id": "msg_1", "content": [], "usage": first or {"input_tokens": 5, "output_tokens": 1}}
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last or {"output_tokens": 9}}
    return stream_of({"type": "message_start", "message": head}, *events, ending, {"type": "message_stop"})


def start(index, type, **block):
    return {"type": "content_block_start", "index": index, "content_block": {"type": type, **block}}


def delta(index, type, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": type, **fields}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def event(name, index, **fields):
    return {"type": f"response.{name}", "output_index": index, **fields}


def response(*events, output=(), **more):
    counts = {"input_tokens": 5, "output_tokens": 9, "total_tokens": 14}
    final = {"id": "resp_1", "status": "completed", "output": list(output), "usage": counts, **more}
    created = {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
    return stream_of(created, *events, {"type": f"response.{final['status']}", "response": final})


def said(text, id="msg_1", annotations=()):
    content = [{"type": "output_text", "text": text, "annotations": list(annotations)}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}


def called(name, arguments, id="a"):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}
