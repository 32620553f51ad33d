"""Encodes the neutral form as a Responses request for an upstream."""

from collections.abc import Iterator
from itertools import groupby

from gateway.protocol import media_output, openai_shapes, schema
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.profiles import Profile
from gateway.protocol.responses.decode import ENCRYPTED_REASONING
from gateway.protocol.types import (
    Call,
    Media,
    Message,
    Reasoning,
    Request,
    Result,
    Shown,
    Text,
    Thinking,
    Tool,
    WebSearch,
)
from gateway.protocol.wire import Json, present


def encode(request: Request, to: Destination, dropped: Dropped) -> Json:
    profile = to.profile
    body: Json = {"model": to.model}
    if request.system:
        body["instructions"] = "\n\n".join(part.text for part in request.system)
    tools = [tool_field(tool) for tool in request.tools]
    if request.search:
        tools.append(search_tool(request.search))
        lost = {"blocked_domains": request.search.blocked, "max_uses": request.search.max_uses}
        dropped.update((f"tools.web_search.{name}", None) for name, value in lost.items() if value)
    if "image" in request.modalities:
        tools.append(media_output.image_tool(request.drawing, dropped))
    if tools:
        body |= present(tools=tools, tool_choice=tool_choice_field(request), parallel_tool_calls=request.parallel_calls)
    # JSON mode needs the word "JSON" in `input`; it does not count in `instructions`.
    reminder = Message("system", openai_shapes.json_reminder(request, request.messages[0].parts))
    body["input"] = [item for message in (reminder, *request.messages) for item in _items(message, profile)]
    body |= request.sampling
    text = present(verbosity=request.verbosity, format=openai_shapes.write_format(request.output))
    body |= present(
        max_output_tokens=request.limit,
        reasoning=reasoning_field(request.thinking, profile),
        text=text or None,
        prompt_cache_key=request.cache_key,
        stream=request.stream or None,
    )
    include = [ENCRYPTED_REASONING] if may_reason(profile) else []
    include += ["web_search_call.action.sources"] if request.search else []
    return body | present(store=False, include=include or None)


def may_reason(profile: Profile) -> bool:
    """Whether a model may produce reasoning. One that takes no thinking setting may still think."""
    return profile.thinking != () or profile.thinks == "always"


def reasoning_field(thinking: Thinking, profile: Profile) -> Json | None:
    if not thinking.forms:
        return None
    wants_text = profile.summaries and thinking.on is not False and thinking.visible is not False
    return present(effort=thinking.effort, summary="auto" if wants_text else None) or None


def search_tool(search: WebSearch) -> Json:
    return present(
        type="web_search",
        filters={"allowed_domains": list(search.allowed)} if search.allowed else None,
        user_location={**search.location, "type": "approximate"} if search.location else None,
    )


def sealed_item(data: Json) -> Json | None:
    """The input item held in a reasoning state, or None if it cannot be sent again.

    A client can forge an envelope, so only the item types that the gateway puts in one are returned.
    """
    item = data.get("item")
    if not isinstance(item, dict):
        return None
    if item.get("type") == "web_search_call":
        return {key: item[key] for key in ("type", "id", "status", "action") if key in item}
    if not (item.get("encrypted_content") or item.get("content")):
        return None
    # With nothing stored, an id without encrypted content would point nowhere.
    keys = ("id", "summary", "encrypted_content") if item.get("encrypted_content") else ("summary", "content")
    return {"type": "reasoning", "summary": [], **{key: item[key] for key in keys if item.get(key)}}


def _items(message: Message, profile: Profile) -> Iterator[Json]:
    if message.role == "assistant":
        yield from _assistant_items(message, profile)
        return
    role = "user" if message.role == "user" else "developer" if profile.developer_role else "system"
    yield from (_output(part) for part in message.parts if type(part) is Result)
    if content := [_part(part) for part in message.parts if isinstance(part, Shown)]:
        yield {"type": "message", "role": role, "content": content}


def _assistant_items(message: Message, profile: Profile) -> Iterator[Json]:
    parts = list(message.parts)
    while isinstance(parts[-1], Reasoning):
        parts.pop()  # a reasoning item is refused without the item that followed it
    phase = "commentary" if any(isinstance(part, Call) for part in parts) else "final_answer"
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        if is_text:
            content = [{"type": "output_text", "text": part.text} for part in run if type(part) is Text]
            yield present(type="message", role="assistant", content=content, phase=phase if profile.phases else None)
            continue
        for part in run:
            if isinstance(part, Call):
                yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
            elif isinstance(part, Reasoning) and part.seal and (item := sealed_item(part.seal.data)):
                yield item


def _output(result: Result) -> Json:
    output: str | list[Json] = openai_shapes.result_text(result)
    if any(isinstance(part, Media) for part in result.parts):
        output = [_part(part) for part in result.parts if isinstance(part, Media) or part.text]
    return {"type": "function_call_output", "call_id": result.id, "output": output}


def _part(part: Shown) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.link, "detail": part.detail or "auto"}
    if part.kind == "audio":
        return {"type": "input_audio", "audio_url": part.link}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": openai_shapes.file_name(part), "file_data": part.link}


def tool_field(tool: Tool) -> Json:
    # A missing `strict` means true here, which would make optional arguments mandatory.
    spec = present(type="function", name=tool.name, description=tool.description or None)
    return spec | {"parameters": schema.object_root(tool.schema), "strict": bool(tool.strict)}


def tool_choice_field(request: Request) -> str | Json | None:
    choice = request.tool_choice
    if choice is None:
        return {"type": media_output.IMAGE_TOOL} if request.modalities == ("image",) and not request.tools else None
    if choice.mode == "hosted":
        return {"type": "web_search"} if request.tools else "required"
    return {"type": "function", "name": choice.names[0]} if choice.names else choice.mode
