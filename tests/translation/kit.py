"""Writes one conversation in any client format, and reads what an upstream of any format would get.

    sent = send(CHAT, GEMINI, write(CHAT, User("Hi"), Asked(("a", "read")), Answered(("a", "text")), tools=["read"]))
    sent.steps == [("user", "Hi"), ("call", "a", "read", {}), ("result", "a", "text")]

`send` needs no server, and fails if the scripted vendor would refuse the request.
"""

import itertools
import json
from dataclasses import dataclass
from email.message import Message

import pytest

from gateway.protocol import profiles, quirks, translate, wire
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, WEATHER, Request, Tool
from tests.support.deployment import MODELS
from tests.support.strict import Issued, problems

PAIRS = list(itertools.product(FORMATS, FORMATS))
TRANSLATIONS = [(client, upstream) for client, upstream in PAIRS if client != upstream]
HISTORY = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages", GEMINI: "contents"}
PNG = "iVBORw0KGgo+/+/A"

each_pair = pytest.mark.parametrize(("client", "upstream"), PAIRS)
each_translation = pytest.mark.parametrize(("client", "upstream"), TRANSLATIONS)
each_client = pytest.mark.parametrize("client", FORMATS)
each_upstream = pytest.mark.parametrize("upstream", FORMATS)


def but(*formats):
    return [format for format in FORMATS if format not in formats]


@dataclass
class User:
    text: str
    role = "user"

    def written(self, format):
        if format == GEMINI:
            return [{"role": self.role.replace("assistant", "model"), "parts": [{"text": self.text}]}]
        return [{"role": self.role, "content": self.text}]


class Said(User):
    role = "assistant"


class System(User):
    role = "system"


class Asked:
    """One turn of calls, each (id, name) or (id, name, arguments)."""

    def __init__(self, *calls):
        self.calls = [(*call, {})[:3] for call in calls]

    def written(self, format):
        if format == GEMINI:
            parts = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in self.calls]
            return [{"role": "model", "parts": parts}]
        if format == MESSAGES:
            blocks = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in self.calls]
            return [{"role": "assistant", "content": blocks}]
        specs = [(id, {"name": name, "arguments": json.dumps(args)}) for id, name, args in self.calls]
        if format == RESPONSES:
            return [{"type": "function_call", "call_id": id, **spec} for id, spec in specs]
        calls = [{"id": id, "type": "function", "function": spec} for id, spec in specs]
        return [{"role": "assistant", "content": None, "tool_calls": calls}]


class Answered:
    """Results, each (id, text). `name` is for Gemini, which needs it."""

    def __init__(self, *results, name="read"):
        self.results, self.name = results, name

    def written(self, format):
        if format == GEMINI:
            found = [{"id": id, "name": self.name, "response": {"output": text}} for id, text in self.results]
            return [{"role": "user", "parts": [{"functionResponse": one} for one in found]}]
        if format == MESSAGES:
            blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in self.results]
            return [{"role": "user", "content": blocks}]
        if format == RESPONSES:
            return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in self.results]
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in self.results]


def write(format, *turns, system=None, tools=(), force=None, limit=None, **fields):
    """A turn may be the format's own JSON. A tool is a name or a Tool. On Gemini, `fields` go in generationConfig."""
    turns = turns or [User("Hi")]
    history = [item for turn in turns for item in ([turn] if isinstance(turn, dict) else turn.written(format))]
    tools = [Tool(tool, WEATHER.parameters) if isinstance(tool, str) else tool for tool in tools]
    specs = [wire.present(**tool._asdict()) for tool in tools]
    if format == CHAT:
        history = (System(system).written(CHAT) if system else []) + history
        choice = force and {"type": "function", "function": {"name": force}}
        own = {"tools": [{"type": "function", "function": spec} for spec in specs], "tool_choice": choice}
        own["max_tokens"] = limit
    elif format == RESPONSES:
        own = {"instructions": system, "tools": [{"type": "function", **spec} for spec in specs]}
        own |= {"tool_choice": force and {"type": "function", "name": force}, "max_output_tokens": limit}
    elif format == MESSAGES:
        specs = [wire.present(name=t.name, description=t.description, input_schema=t.parameters) for t in tools]
        own = {"system": system, "tools": specs, "tool_choice": force and {"type": "tool", "name": force}}
        own["max_tokens"] = limit or 64_000
    else:
        specs = [wire.present(name=t.name, description=t.description, parametersJsonSchema=t.parameters) for t in tools]
        own = {
            "systemInstruction": system and {"parts": [{"text": system}]},
            "tools": specs and [{"functionDeclarations": specs}],
            "toolConfig": force and {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [force]}},
            "generationConfig": wire.present(maxOutputTokens=limit, **fields),
        }
        fields = {}
    return {HISTORY[format]: history, **{name: value for name, value in own.items() if value}, **fields}


def destination(upstream, model=None, vendor=None, flags=None, **terms):
    model = model or MODELS[upstream]
    profile = profiles.build(upstream, quirks.built_in(upstream, model, vendor), flags or {})
    return Destination(format=upstream, model=model, issuer=f"issuer:{upstream}", profile=profile, **terms)


def prepare(client, body, to):
    body = translate.load(json.dumps({"model": "asked", "stream": False, **body}).encode())
    return translate.prepare(translate.parse(client, body), body, to, {}, "salt")


def as_received(upstream, model, body):
    path = {CHAT: "/chat/completions", RESPONSES: "/responses", MESSAGES: "/messages"}.get(upstream)
    headers = Message()
    headers["anthropic-version"] = "2023-06-01"
    return Sent("POST", path or f"/models/{model}:generateContent", headers, wire.dumps(body), 0)


def send(client, upstream, body, *model_and_vendor, overlook=(), **options):
    to = destination(upstream, *model_and_vendor, **options)
    prepared = prepare(client, body, to)
    sent = as_received(upstream, to.model, prepared.body)
    sent.dropped, sent.calls_back = list(prepared.dropped), prepared.reader.calls
    assert not [problem for problem in problems(sent, Issued()) if problem[0] not in overlook]
    return sent


def refusal(client, upstream, body, *model_and_vendor, **options):
    """The message of the 400 that the request gets."""
    with pytest.raises(GatewayError) as caught:
        prepare(client, body, destination(upstream, *model_and_vendor, **options))
    assert caught.value.status == 400
    return caught.value.message


class Sent(Request):
    @property
    def steps(self):
        return steps_of(self)

    def only(self, kind):
        return [step[1:] for step in self.steps if step[0] == kind]

    def schema(self, name):
        tool = self.tools[name]
        return tool.get("input_schema") or tool.get("parametersJsonSchema") or tool.get("parameters")

    @property
    def settings(self):
        return self.json.get("generationConfig", {}) if self.format == GEMINI else self.json

    @property
    def forced(self):
        if self.format == GEMINI:
            return self.json["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"][0]
        return self.json["tool_choice"].get("function", self.json["tool_choice"])["name"]


def steps_of(request):
    """The instructions and the conversation as (role, text), ("call", id, name, arguments), ("result", id, text)
    and ("media", base64 or URL). Reasoning is left out."""
    body = request.json
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
    steps = _steps("system", system)
    for item in body[HISTORY[request.format]]:
        if item.get("role") == "tool":
            steps.append(("result", item["tool_call_id"], _text(item["content"])))
        elif "role" in item:
            role = {"model": "assistant", "developer": "system"}.get(item["role"], item["role"])
            steps += _steps(role, item.get("content") or item.get("parts")) + _steps(role, item.get("tool_calls"))
        else:
            steps += _steps("", [item])
    return steps


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _steps(role, content):
    if isinstance(content, str):
        return [(role, text) for text in content.split("\n\n") if text]
    steps = []
    for part in content or ():
        match part:
            case {"text": text} if not part.get("thought"):
                steps += _steps(role, text)
            case {"id": id, "function": {"name": name, "arguments": arguments}} | {
                "call_id": id,
                "name": name,
                "arguments": arguments,
            }:
                steps.append(("call", id, name, json.loads(arguments)))
            case {"type": "tool_use", "id": id, "name": name, "input": arguments}:
                steps.append(("call", id, name, arguments))
            case {"functionCall": call}:
                steps.append(("call", call.get("id"), call["name"], call["args"]))
            case {"tool_use_id": id, "content": shown} | {"call_id": id, "output": shown}:
                steps.append(("result", id, _text(shown)))
                steps += [step for step in _steps(role, shown) if step[0] == "media"]
            case {"functionResponse": result}:
                steps.append(("result", result.get("id"), *result["response"].values()))
                steps += _steps(role, result.get("parts"))
            case (
                {"source": {"data": data} | {"url": data}}
                | {"inlineData": {"data": data}}
                | {"fileData": {"fileUri": data}}
                | {"image_url": {"url": data} | str(data)}
                | {"file": {"file_data": data}}
                | {"file_data": data}
                | {"file_url": data}
                | {"input_audio": {"data": data}}
                | {"audio_url": data}
            ):
                steps.append(("media", data.rpartition("base64,")[2]))
    return steps


def unmarked(value):
    """JSON text without cache marks, key order kept."""
    return json.dumps(json.loads(json.dumps(value), object_pairs_hook=_without_mark))


def _without_mark(pairs):
    return {name: value for name, value in pairs if name != "cache_control"}


def assert_extends(earlier, later):
    """The later request repeats the earlier one's tools, instructions and history byte for byte, cache marks aside."""
    for name in ("tools", "system", "instructions", "systemInstruction"):
        assert unmarked(later.json.get(name)) == unmarked(earlier.json.get(name))
    before, after = (request.json[HISTORY[request.format]] for request in (earlier, later))
    assert len(after) > len(before)
    assert unmarked(after[: len(before)]) == unmarked(before)
