"""Encodes the neutral form as a Gemini request for an upstream."""

from collections.abc import Iterator

from gateway.protocol import media_output, schema, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.gemini.decode import SAMPLING
from gateway.protocol.profiles import Profile
from gateway.protocol.types import Call, Media, Message, Reasoning, Request, Result, Shown, Text, Thinking, Tool
from gateway.protocol.wire import Json, present

# Google's documented placeholder signature, for calls that another model made.
UNSIGNED = "skip_thought_signature_validator"
ATTACHED = "Attached to the result of {}:"
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def encode(request: Request, to: Destination, dropped: Dropped) -> Json:
    profile = to.profile
    body: Json = {}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": part.text} for part in request.system]}
    body |= _tools(request, profile, dropped)
    names = {part.id: part.name for message in request.messages for part in message.parts if type(part) is Call}
    body["contents"] = [content for message in request.messages for content in _contents(message, names, profile)]
    config = present(
        maxOutputTokens=request.limit,
        stopSequences=list(request.stop) or None,
        thinkingConfig=thinking_config(request.thinking),
    )
    for name, value in request.sampling.items():
        if name == "seed" and not is_seed(value):
            dropped[name] = None
        else:
            config[SAMPLING[name]] = value
    if request.output:
        config["responseMimeType"] = "application/json"
        if request.output.schema is not None and profile.schemas == "openapi":
            config["responseSchema"] = schema.to_openapi(request.output.schema)
        elif request.output.schema is not None:
            config["responseJsonSchema"] = request.output.schema
    return body | present(generationConfig=config | _output_media(request, dropped) or None)


def is_seed(value: float) -> bool:
    return -(2**31) <= value < 2**31


def _output_media(request: Request, dropped: Dropped) -> Json:
    if "audio" not in request.modalities:
        shape = present(aspectRatio=request.drawing.aspect_ratio or None, imageSize=request.drawing.resolution or None)
        kinds = [kind.upper() for kind in request.modalities]
        return present(responseModalities=kinds or None, imageConfig=shape or None)
    if request.speech.encoding not in (("pcm16",) if request.stream else ("pcm16", "wav")):
        raise invalid("audio.format", "this model's audio can be had only as pcm16, or as wav if it is not streamed")
    voice = request.speech.voice
    if voice.lower() in media_output.OPENAI_VOICES:
        voice, dropped["voice"] = "", None
    speech = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": voice or media_output.GEMINI_VOICE}}}
    # Its speech models refuse to give text as well.
    return {
        "responseModalities": [kind.upper() for kind in request.modalities if kind != "text"],
        "speechConfig": speech,
    }


def thinking_config(thinking: Thinking) -> Json | None:
    """Gemini's `thinkingConfig`, with a budget or a level but never both."""
    if not thinking.forms:
        return None
    if thinking.on is False:
        return {"thinkingBudget": 0} if "budget" in thinking.forms else {"thinkingLevel": "MINIMAL"}
    config: Json = {"includeThoughts": True}
    if thinking.on and "budget" in thinking.forms:
        config["thinkingBudget"] = -1 if thinking.budget is None else thinking.budget
    elif thinking.effort:
        config["thinkingLevel"] = thinking.effort.upper()
    return config


def _contents(message: Message, names: dict[str, str], profile: Profile) -> Iterator[Json]:
    if message.role == "assistant":
        yield {"role": "model", "parts": _model_parts(message, profile)}
        return
    results = [part for part in message.parts if type(part) is Result]
    shown: list[Json] = []
    if results:
        yield {"role": "user", "parts": [_response(result, names[result.id], profile, shown) for result in results]}
    # Vertex refuses other parts in the content that holds the responses.
    shown += [_part(part) for part in message.parts if isinstance(part, Shown)]
    if shown:
        yield {"role": "user", "parts": shown}


def _model_parts(message: Message, profile: Profile) -> list[Json]:
    """Encode a model's turn, putting each signature back on the kind of part that it came on."""
    parts: list[Json] = []
    waiting: dict[str, str] = {}
    for part in message.parts:
        if isinstance(part, Reasoning) and part.seal:
            match part.seal.data:
                case {"part": dict(trace)}:
                    parts.append(
                        {key: trace[key] for key in ("toolCall", "toolResponse", "thoughtSignature") if key in trace}
                    )
                case {"on": "thought", "signature": str(signature), "text": str(text)} if text:
                    parts.append({"text": text, "thought": True, "thoughtSignature": signature})
                case {"on": str(kind), "signature": str(signature)}:
                    waiting[kind if kind in ("call", "image") else "text"] = signature
        elif isinstance(part, Call):
            call = {"id": part.id, "name": part.name, "args": wire.to_object(part.arguments) or {}}
            parts.append(present(functionCall=call, thoughtSignature=waiting.pop("call", None)))
        elif isinstance(part, Text):
            parts.append(present(text=part.text, thoughtSignature=waiting.pop("text", None)))
        elif isinstance(part, Media):
            parts.append(_part(part) | present(thoughtSignature=waiting.pop("image", None)))
    if "image" in waiting and (images := [part for part in parts if "inlineData" in part]):
        images[-1].setdefault("thoughtSignature", waiting["image"])  # a stored layout puts images first
    if "text" in waiting:
        # In a stream it comes after the text, on an empty part.
        next((part for part in reversed(parts) if "text" in part), parts[-1]).setdefault(
            "thoughtSignature", waiting["text"]
        )
    first_call = next((part for part in parts if "functionCall" in part), None)
    if first_call and profile.call_signatures:
        first_call.setdefault("thoughtSignature", UNSIGNED)
    for drawn in parts if signs_images(profile) else ():
        drawn.setdefault("thoughtSignature", UNSIGNED)
    return parts


def signs_images(profile: Profile) -> bool:
    """Whether the parts of the model's earlier turns need signatures, as with Gemini's models that draw."""
    return profile.call_signatures and profile.image_output


def _response(result: Result, name: str, profile: Profile, shown: list[Json]) -> Json:
    text = "\n\n".join(part.text for part in result.parts if type(part) is Text)
    response: Json = {"id": result.id, "name": name, "response": {"error" if result.error else "output": text}}
    media = [part for part in result.parts if type(part) is Media]
    if media and profile.media_in_results and not any(part.url for part in media):
        response["parts"] = [_part(part) for part in media]
    elif media:
        shown += [{"text": ATTACHED.format(name)}, *map(_part, media)]
    return {"functionResponse": response}


def _part(part: Shown) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if not part.url:
        return {"inlineData": {"mimeType": part.mime, "data": part.data}}
    return {"fileData": {"mimeType": part.mime, "fileUri": part.url}}


def _tools(request: Request, profile: Profile, dropped: Dropped) -> Json:
    tools: list[Json] = []
    config: Json = {}
    if request.tools:
        tools.append({"functionDeclarations": [declaration(tool, profile) for tool in request.tools]})
        config |= present(functionCallingConfig=calling_config(request))
        if request.parallel_calls is False:
            dropped["parallel_tool_calls"] = None
        if any(tool.strict for tool in request.tools):
            dropped["tools.strict"] = None
    if search := request.search:
        tools.append({"googleSearch": {}})
        if request.tools:
            config["includeServerSideToolInvocations"] = True
        if request.tool_choice and request.tool_choice.mode in ("hosted", "none"):
            dropped["tool_choice"] = None  # Gemini decides for itself whether to search
        if search.allowed or search.blocked or search.location or search.max_uses:
            dropped["tools.web_search options"] = None
    return present(tools=tools or None, toolConfig=config or None)


def calling_config(request: Request) -> Json | None:
    choice = request.tool_choice
    if choice is None or choice.mode not in _MODES:
        return None
    return present(mode=_MODES[choice.mode], allowedFunctionNames=list(choice.names) or None)


def declaration(tool: Tool, profile: Profile) -> Json:
    declared = {"name": tool.name, "description": tool.description}
    return declared | parameters_field(tool.schema or {}, profile)


def parameters_field(given: Json, profile: Profile) -> Json:
    """The field of a function declaration that holds its schema, in the dialect that the host takes."""
    if profile.schemas != "openapi":
        # Alternatives at the root are legal here, so they stay.
        return {"parametersJsonSchema": given if given.get("type") == "object" else schema.object_root(given)}
    root = schema.object_root(given)
    return {"parameters": schema.to_openapi(root)} if root["properties"] else {}  # an empty object is refused there
