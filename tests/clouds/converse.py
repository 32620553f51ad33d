"""Converse for the scripted Bedrock, as a dialect of Messages, so that the scripted vendor's rules apply to it too."""

import json
import re
from functools import cache
from itertools import pairwise

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator

_STOPS = {"refusal": "content_filtered"}


@cache
def _shape():
    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("Converse").input_shape


def problem(body, model):
    """Why AWS would refuse a body: first by its own description of the API, then by the rules that it adds."""
    report = ParamValidator().validate({**body, "modelId": model}, _shape())
    if report.has_errors():
        return report.generate_report()
    roles = [turn["role"] for turn in body["messages"]]
    blocks = [block for turn in body["messages"] for block in turn["content"]]
    tools = body.get("toolConfig", {}).get("tools", [])
    names = [tool["toolSpec"]["name"] for tool in tools if "toolSpec" in tool]
    names += [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
    is_llama = "llama" in model
    broken = {
        "A conversation must start with a user message": roles[0] != "user",
        "A conversation must alternate between roles": any(one == other for one, other in pairwise(roles)),
        "The toolConfig field must be defined": not tools and any("toolUse" in block for block in blocks),
        "A name or an id is not valid": not all(re.fullmatch(r"[\w-]{1,64}", name) for name in names),
        "temperature must be at most 1": body.get("inferenceConfig", {}).get("temperature", 0) > 1,
        "This model does not support prompt caching": is_llama and "cachePoint" in json.dumps(body),
        "Extraneous key [cachePoint] is not permitted": "nova" in model and len(names) and "cachePoint" in str(tools),
        "Conversation blocks and tool result blocks cannot be provided in the same turn": is_llama
        and any(len({"toolResult" in block for block in turn["content"]}) > 1 for turn in body["messages"]),
    }
    return next((message for message, is_broken in broken.items() if is_broken), None)


def as_messages(body):
    specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    tools = [{"name": spec["name"], "input_schema": spec["inputSchema"]["json"]} for spec in specs]
    thinking = body.get("additionalModelRequestFields", {}).get("thinking")
    return {
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens", 4096),
        "system": _blocks(body.get("system", [])),
        "messages": [{"role": turn["role"], "content": _blocks(turn["content"])} for turn in body["messages"]],
        **({"tools": tools} if tools else {}),
        **({"thinking": thinking} if thinking else {}),
    }


def _blocks(content):
    return [_block(block) for block in content if "cachePoint" not in block]


def _block(block):
    match block:
        case {"toolUse": use}:
            return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"], "input": use["input"]}
        case {"toolResult": result}:
            return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": _blocks(result["content"])}
        case {"reasoningContent": {"reasoningText": thought}}:
            return {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
        case {"reasoningContent": {"redactedContent": data}}:
            return {"type": "redacted_thinking", "data": data}
    return {"type": "text", "text": block.get("text", "(media)")}


def whole(message):
    content = [_from_block(block) for block in message["content"]]
    stop = _STOPS.get(message["stop_reason"], message["stop_reason"])
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": stop, **_usage(message)}


def _from_block(block):
    match block["type"]:
        case "tool_use":
            return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
        case "thinking":
            return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
        case "redacted_thinking":
            return {"reasoningContent": {"redactedContent": block["data"]}}
    return {"text": block["text"]}


def _usage(holder):
    names = {"input_tokens": "inputTokens", "output_tokens": "outputTokens"}
    names |= {"cache_read_input_tokens": "cacheReadInputTokens", "cache_creation_input_tokens": "cacheWriteInputTokens"}
    return {"usage": {names[name]: count for name, count in holder.get("usage", {}).items() if name in names}}


def events(event):
    """The names and payloads that stand for one event of Messages."""
    at = {"contentBlockIndex": event.get("index")}
    match event:
        case {"type": "message_start"}:
            yield "messageStart", {"role": "assistant"}
        case {"content_block": {"type": "tool_use", "id": id, "name": name}}:
            yield "contentBlockStart", {**at, "start": {"toolUse": {"toolUseId": id, "name": name}}}
        case {"content_block": {"type": "redacted_thinking"} as block}:
            yield "contentBlockDelta", {**at, "delta": _from_block(block)}
        case {"type": "content_block_delta", "delta": delta}:
            yield "contentBlockDelta", {**at, "delta": _from_delta(delta)}
        case {"type": "content_block_stop"}:
            yield "contentBlockStop", at
        case {"type": "message_delta", "delta": {"stop_reason": stop}}:
            yield "messageStop", {"stopReason": _STOPS.get(stop, stop)}
            yield "metadata", _usage(event)


def _from_delta(delta):
    match delta:
        case {"partial_json": text}:
            return {"toolUse": {"input": text}}
        case {"thinking": text}:
            return {"reasoningContent": {"text": text}}
        case {"signature": signature}:
            return {"reasoningContent": {"signature": signature}}
    return {"text": delta["text"]}
