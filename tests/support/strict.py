"""What the scripted vendor refuses with a 400. Each check yields (rule, message), and the rules are:

    fields          a field, type or value that the format does not have
    settings        limits, thinking and sampling that do not fit the model or each other
    names           an illegal or repeated tool name
    ids             an illegal or repeated call id
    pairing         a call without its result, or a result without its call
    empty           an empty text block, turn or conversation
    foreign-state   a signature that this vendor did not issue in this format, or altered thinking
    lost-state      a call that comes back without the reasoning state that was issued with it

Models named gpt-* or o<digit>* on Chat are OpenAI's, which knows no other vendor's dialect.
"""

import base64
import itertools
import json
import re

from pydantic.alias_generators import to_camel

from .schemas import misfit
from .script import CHAT, GEMINI, MESSAGES, RESPONSES, Call, Text, Thought

CHAT_DIALECTS = {"thinking", "enable_thinking", "thinking_budget", "reasoning", "top_k"}
CHAT_MESSAGE_DIALECTS = {"reasoning_content", "reasoning", "reasoning_details"}
STAND_INS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


class Issued:
    """The reasoning state that a vendor has handed out in one format."""

    def __init__(self):
        self.thoughts = {}  # signature: text
        self.calls = []  # (call, the thoughts that must come back with it)

    def remember(self, turn, format):
        thoughts, first = [], True
        for part in turn.parts:
            if isinstance(part, Thought | Text):
                self.thoughts[part.signature] = part.text
            if isinstance(part, Thought):
                thoughts.append(part)
            if isinstance(part, Call):
                if format == GEMINI and first and not thoughts:
                    self.thoughts[turn.signature] = ""
                    thoughts.append(Thought("", turn.signature))
                self.calls.append((part, thoughts[-1:] if format == GEMINI else thoughts[:]))
                thoughts, first = [] if format == GEMINI else thoughts, False

    def lost(self, id, name, arguments, came_back):
        """Whether this is a call of ours whose thoughts do not satisfy `came_back`. The gateway may change ids."""
        ours = [thoughts for call, thoughts in self.calls if call.id == id]
        ours = ours or [thoughts for call, thoughts in self.calls if call == Call(name, arguments)]
        return bool(ours) and not any(not thoughts or came_back(thoughts) for thoughts in ours)


def problems(request, issued):
    check = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages, GEMINI: _gemini}[request.format]
    return check(request.json, request, issued)


def _without(mapping, names):
    return {name: value for name, value in mapping.items() if name not in names}


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _fields(format, body):
    if message := misfit(format, body):
        yield "fields", message


def _legal(rule, values, pattern, unique=True):
    for value in values:
        if not re.fullmatch(pattern, value):
            yield rule, f"{value!r} does not match {pattern}"
        if unique and values.count(value) > 1:
            yield rule, f"{value!r} is not unique"


def _paired(calls, results):
    if sorted(calls) != sorted(results):
        yield "pairing", f"The calls {calls} are followed by results for {results}"


def _tool_choice(body, request):
    if body.get("tools") == [] or (body.get("tool_choice") and not body.get("tools") and not request.tools):
        yield "empty", "tools may not be empty, and tool_choice needs tools"


def _chat(body, request, issued):
    messages = body.get("messages", [])
    if re.match(r"gpt-|o\d", request.model):
        yield from _fields(CHAT, body)
        if re.match(r"gpt-[5-9]|o\d", request.model) and "max_tokens" in body:
            yield "settings", "max_tokens is not supported with this model; use max_completion_tokens"
    else:
        plain = [_without(message, CHAT_MESSAGE_DIALECTS) for message in messages]
        yield from _fields(CHAT, {**_without(body, CHAT_DIALECTS), "messages": plain})
    if "stream_options" in body and not request.stream:
        yield "settings", "stream_options is only allowed when stream is true"
    if not messages:
        yield "empty", "messages may not be empty"
    yield from _tool_choice(body, request)
    calls = [call for message in messages for call in message.get("tool_calls") or []]
    yield from _legal(
        "names",
        [tool[tool["type"].removeprefix("builtin_")]["name"] for tool in body.get("tools") or []],
        r"(?a)[\w-]{1,64}",
    )
    yield from _legal("names", [call[call["type"]]["name"] for call in calls], r"(?a)[\w-]{1,64}", unique=False)
    yield from _legal("ids", [call["id"] for call in calls], r".{1,40}")
    asked, answered = [], []
    for message in messages:
        if message["role"] == "tool":
            answered.append(message["tool_call_id"])
            continue
        yield from _paired(asked, answered)
        asked, answered = [call["id"] for call in message.get("tool_calls") or []], []
        if message.get("content") in (None, []) and not asked:
            yield "empty", "A message needs content or tool_calls"
        reasoning = message.get("reasoning_content") or ""
        for call in message.get("tool_calls") or []:
            function = call.get("function", {})
            if issued.lost(
                call["id"],
                function.get("name"),
                _parsed(function.get("arguments", "")),
                lambda thoughts, reasoning=reasoning: "".join(thought.text for thought in thoughts) in reasoning,
            ):
                yield "lost-state", "The reasoning_content in the thinking mode must be passed back to the API"
    yield from _paired(asked, answered)


def _responses(body, request, issued):
    items = body["input"] if isinstance(body.get("input"), list) else []
    # A message may leave out its type. Codex sends nulls and a few fields that the SDK does not know.
    typed = [{"type": "message"} | {name: value for name, value in item.items() if value is not None} for item in items]
    typed = [
        _without(item, {"message": ["id"], "custom_tool_call": ["status"]}.get(item["type"], [])) for item in typed
    ]
    yield from _fields(RESPONSES, {**_without(body, {"client_metadata"}), "input": typed})
    said = [item["content"] for item in items if item.get("role") == "assistant" and isinstance(item["content"], list)]
    if any(part["type"] not in ("output_text", "refusal") for content in said for part in content):
        yield "fields", "An assistant message holds only output_text and refusal parts"
    if (body.get("max_output_tokens") or 16) < 16:
        yield "settings", "max_output_tokens must be at least 16"
    if not body.get("input"):
        yield "empty", "input may not be empty"
    calls = [item for item in items if item.get("type") in ("function_call", "custom_tool_call")]
    results = [item for item in items if item.get("type") in ("function_call_output", "custom_tool_call_output")]
    yield from _legal("names", [tool["name"] for tool in body.get("tools") or [] if "name" in tool], r"(?a)[\w-]{1,64}")
    yield from _legal("names", [call["name"] for call in calls], r"(?a)[\w-]{1,64}", unique=False)
    yield from _legal("ids", [call["call_id"] for call in calls], r".{1,64}")
    yield from _legal("ids", [call["id"] for call in calls if call.get("id")], r"(fc|ctc)_.{1,60}")
    yield from _paired([call["call_id"] for call in calls], [result["call_id"] for result in results])
    seen = []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        if item.get("type") == "reasoning":
            seen.append(item.get("encrypted_content"))
            if seen[-1] not in issued.thoughts:
                yield "foreign-state", "The encrypted content could not be verified"
            if following.get("role") in ("user", "developer", "system"):
                yield "pairing", "An item of type 'reasoning' was provided without its required following item"
        elif item in calls and issued.lost(
            item["call_id"],
            item["name"],
            _parsed(item.get("arguments", "")),
            lambda thoughts: all(thought.signature in seen for thought in thoughts),
        ):
            yield "lost-state", f"The call {item['call_id']} was provided without its required 'reasoning' item"


def _messages(body, request, issued):
    # The SDK has dropped the sampling fields that older models take, and does not know Claude Code's safeguards.
    tools = [
        {**tool, "input_schema": {"type": "object"}} if "input_schema" in tool else tool
        for tool in body.get("tools", [])
    ]
    yield from _fields(MESSAGES, {**_without(body, {"temperature", "top_p", "top_k", "safeguards"}), "tools": tools})
    yield from _messages_settings(body, request)
    yield from _tool_choice(body, request)
    yield from _legal("names", [tool["name"] for tool in tools if "name" in tool], r"(?a)[\w-]{1,128}")
    turns = []  # neighbours of one role are one turn
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks and message["role"] != "system":
            yield "empty", "messages: all messages must have non-empty content"
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(blocks)
        else:
            turns.append((message["role"], list(blocks)))
    if not turns:
        yield "empty", "messages: at least one message is required"
    system = body["system"] if isinstance(body.get("system"), list) else []
    everything = [*system, *(block for _, blocks in turns for block in blocks)]
    everything += [
        inner for block in everything if isinstance(block.get("content"), list) for inner in block["content"]
    ]
    if any(block["type"] == "text" and not block["text"].strip() for block in everything):
        yield "empty", "messages: text content blocks must contain non-whitespace text"
    if sum(bool(block.get("cache_control")) for block in [body, *everything, *tools]) > 4:
        yield "settings", "A maximum of 4 blocks with cache_control may be provided"
    yield from _legal("ids", [block["id"] for block in everything if block["type"] == "tool_use"], r"(?a)[\w-]+")
    asked = []
    for _, blocks in [*turns, ("user", [])]:
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        yield from _paired(asked, results)
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield "pairing", "tool_result blocks must come first in their message"
        asked, seen = [block["id"] for block in blocks if block["type"] == "tool_use"], []
        for block in blocks:
            if block["type"] in ("thinking", "redacted_thinking"):
                seen.append(block.get("signature", block.get("data")))
                if seen[-1] not in issued.thoughts or block.get("thinking") not in (None, issued.thoughts[seen[-1]]):
                    yield "foreign-state", "messages: Invalid `signature` in `thinking` block"
            elif block["type"] == "tool_use" and issued.lost(
                block["id"],
                block["name"],
                block["input"],
                lambda thoughts, seen=seen: [thought.signature for thought in thoughts] == seen,
            ):
                yield "lost-state", "messages: `thinking` blocks of an assistant message cannot be modified or removed"


def _messages_settings(body, request):
    thinking = body.get("thinking") or {}
    old = re.search(r"claude-3|-4(-[015])?(-\d{8})?$", request.model)
    if "anthropic-version" not in request.headers:
        yield "fields", "anthropic-version: header is required"
    if any(tool.get("input_schema", {"type": "object"}).get("type") != "object" for tool in body.get("tools", [])):
        yield "fields", "tools: input_schema.type must be 'object'"
    if thinking.get("type") == "enabled":
        if not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
            yield "settings", "thinking.budget_tokens must be at least 1024 and less than max_tokens"
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            yield "settings", "Thinking may not be enabled when tool_choice forces tool use"
        if body.get("temperature", 1) != 1 or "top_k" in body:
            yield "settings", "temperature may only be 1, and top_k unset, when thinking is enabled"
    if old and thinking.get("type") == "adaptive":
        yield "settings", "adaptive thinking is not supported on this model"
    if body.get("temperature", 0) > 1 or {"temperature", "top_p"} <= body.keys():
        yield "settings", "temperature must be at most 1, and cannot be given together with top_p"
    if re.search(r"claude-[a-z]+-(4-[78]|[5-9])", request.model) and (
        thinking.get("type") == "enabled" or {"temperature", "top_p", "top_k"} & body.keys()
    ):
        yield "settings", "This model takes neither a thinking budget nor sampling parameters"


def _camel(mapping):
    return {to_camel(name) if "_" in name else name: value for name, value in (mapping or {}).items()}


def _standard(signature):
    return signature and signature.replace("-", "+").replace("_", "/").rstrip("=")


def _gemini(body, request, issued):
    yield from _fields(GEMINI, body)
    body = _camel(body)
    thinking = _camel(_camel(body.get("generationConfig")).get("thinkingConfig"))
    if {"thinkingLevel", "thinkingBudget"} <= thinking.keys():
        yield "settings", "Only one of thinking budget and thinking level may be set"
    declared = [_camel(one) for tool in body.get("tools", []) for one in _camel(tool).get("functionDeclarations", [])]
    yield from _legal("names", [one["name"] for one in declared], r"(?a)[A-Za-z_][\w.:-]{0,127}")
    if any({"parameters", "parametersJsonSchema"} <= one.keys() for one in declared):
        yield "fields", "parameters and parametersJsonSchema are mutually exclusive"
    contents = [(one.get("role", "user"), [_camel(part) for part in one.get("parts", [])]) for one in body["contents"]]
    # Google's own SDK sends a streamed reply back a chunk to a turn, the last of them an empty text.
    runs = [[parts for _, parts in run] for _, run in itertools.groupby(contents, lambda content: content[0])]
    if not runs or any([] in run or all(parts == [{"text": ""}] for parts in run) for run in runs):
        yield "empty", "contents and contents.parts must not be empty"
    if any(role not in ("user", "model") for role, _ in contents):
        yield "fields", "Please use a valid role: user, model"
    stand_ins = [*STAND_INS, *(base64.b64encode(word.encode()).decode() for word in STAND_INS)]
    known = {_standard(signature) for signature in [*issued.thoughts, *stand_ins]}
    questions = [n for n, (role, parts) in enumerate(contents) if role == "user" and any("text" in p for p in parts)]
    asked = []
    for n, (role, parts) in enumerate([*contents, ("user", [])]):
        if role == "user":
            yield from _paired(asked, [p["functionResponse"]["name"] for p in parts if "functionResponse" in p])
            asked = []
        for part in parts:
            signature = _standard(part.get("thoughtSignature"))
            if signature and signature not in known:
                yield "foreign-state", "Corrupted thought signature"
            if call := part.get("functionCall"):
                needed = not asked and n > max(questions, default=0) and not re.match(r"gemini-[12]", request.model)
                if (needed and not signature) or issued.lost(
                    call.get("id"),
                    call["name"],
                    call.get("args", {}),
                    lambda thoughts, signature=signature: _standard(thoughts[0].signature) == signature,
                ):
                    yield "lost-state", f"Function call {call['name']} is missing its thought_signature"
                asked.append(call["name"])
