"""Request bodies that between them reach every branch of the decoders. The fuzzer starts from these."""

from gateway.protocol import reasoning_state
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Tool

from .kit import PNG, Answered, Asked, Said, System, User, write

DATA_URL = f"data:image/png;base64,{PNG}"
LINK = "https://files.example/a.pdf"
MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": ["string", "null"], "enum": ["x"], "minLength": "1"}, "b": {"$ref": "#/$defs/b"}},
    "anyOf": [{"$ref": "#/$defs/b"}, {"properties": {"c": {"const": 1, "nullable": True}}, "required": ["c"]}],
    "$defs": {"b": {"type": "ARRAY", "items": {"oneOf": [{"$ref": "#"}, {"type": "null"}]}}},
}
STATES = {
    CHAT: [{"reasoning_content": "R", "reasoning_details": [{"signature": "S"}]}, {"call": {"google": {}}}],
    RESPONSES: [
        {"item": {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "E"}},
        {"item": {"type": "web_search_call", "id": "ws_1", "action": {}}},
    ],
    MESSAGES: [{"blocks": [{"type": "thinking", "thinking": "R", "signature": "S"}]}],
    GEMINI: [
        {"on": "call", "signature": "G"},
        {"on": "text", "signature": "G"},
        {"on": "thought", "signature": "G", "text": "R"},
        {"part": {"toolCall": {}}},
    ],
}
ISSUED_STATES = [[f"issuer:{format}", state] for format in FORMATS for state in STATES[format]]
ENVELOPES = [reasoning_state.pack([state]) for state in ISSUED_STATES]
LAYOUT = [*ISSUED_STATES, 2, "call", 3]
LOOP = [User("Go"), Said("Hello"), Asked(("a", "read", {"n": 1}), ("b.1", "9x")), Answered(("b.1", "B"), ("a", "A"))]
TOOLS = [Tool("read", SCHEMA), "9x"]
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: X"}


def _sample(format, *turns, more_tools=(), **fields):
    body = write(
        format, *LOOP, *turns, System("Note."), User("So?"), system="Rules.", tools=TOOLS, limit=5000, **fields
    )
    return body | {"tools": [*body["tools"], *more_tools]}


def _user(*content):
    return {"role": "user", "content": list(content)}


_CHAT = _sample(
    CHAT,
    _user(
        {"type": "text", "text": "See", **MARK},
        {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}},
        {"type": "file", "file": {"filename": "a.txt", "file_data": "aGk="}},
        {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "mp3"}},
    ),
    {
        "role": "assistant",
        "content": [{"type": "refusal", "refusal": "No."}],
        "reasoning_content": "R",
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "patch", "input": "x"}}],
    },
    more_tools=[{"type": "custom", "custom": {"name": "patch", "format": {"grammar": GRAMMAR}}}, {"type": "hosted"}],
    tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "9x"}}]}},
    response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    web_search_options={"user_location": {"approximate": {"city": "Oslo"}}},
    reasoning={"effort": "high", "max_tokens": 2000},
    thinking={"type": "enabled"},
    stream_options={"include_usage": True},
    stop=["x"],
    temperature=1.5,
    top_k=4,
    n=1,
)
_RESPONSES = _sample(
    RESPONSES,
    _user(
        {"type": "input_image", "image_url": DATA_URL},
        {"type": "input_file", "file_url": LINK},
        {"type": "input_file", "filename": "a.pdf", "file_data": "aGk="},
    ),
    *({"type": "reasoning", "summary": [{"text": "R"}], "encrypted_content": state} for state in ["E", *ENVELOPES]),
    {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "patch", "namespace": "n", "input": "x"},
    {"type": "custom_tool_call_output", "call_id": "c", "output": [{"type": "input_image", "image_url": DATA_URL}]},
    {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "x"}},
    {"type": "tool_search_output", "call_id": "s", "tools": [{"type": "function", "name": "found"}]},
    {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "more"}]},
    {"type": "agent_message", "author": "a", "content": [{"type": "encrypted_content", "encrypted_content": "x"}]},
    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}},
    more_tools=[
        {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "patch", "format": GRAMMAR}]},
        {"type": "tool_search", "execution": "client", "parameters": {}},
        {"type": "web_search", "filters": {"allowed_domains": ["a.example"]}, "user_location": {"city": "Oslo"}},
        {"type": "code_interpreter", "container": {"type": "auto"}},
    ],
    tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "9x"}]},
    text={"verbosity": "low", "format": {"type": "json_schema", "name": "r", "schema": SCHEMA}},
    reasoning={"effort": "xhigh", "summary": "auto"},
    include=["reasoning.encrypted_content"],
    prompt_cache_key="k",
    top_p=0.5,
)
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
_MESSAGES = _sample(
    MESSAGES,
    _user(
        _IMAGE,
        {"type": "document", "title": "T", "source": {"type": "url", "url": LINK}, **MARK},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "x"}]}},
        {"type": "search_result", "title": "T", "source": LINK, "content": [{"type": "text", "text": "x"}]},
    ),
    {
        "role": "assistant",
        "content": [
            *({"type": "thinking", "thinking": "R", "signature": state} for state in ["S", "", *ENVELOPES]),
            {"type": "redacted_thinking", "data": "D"},
            {"type": "server_tool_use", "id": "srvtoolu_gateway_1", "name": "web_search", "input": {}},
            {"type": "text", "text": "x", "citations": [{"encrypted_index": reasoning_state.pack([])}]},
            {"type": "tool_use", "id": "c", "name": "late", "input": {}},
        ],
    },
    *Answered(("c", [_IMAGE, {"type": "tool_reference", "tool_name": "late"}])).written(MESSAGES),
    {
        "role": "system",
        "content": [{"type": "tool_addition", "tool": {"definition": {"name": "added", "input_schema": {}}}}],
        "output_config": {"effort": "low"},
    },
    more_tools=[
        {"name": "late", "input_schema": SCHEMA, "defer_loading": True, "strict": True, **MARK},
        {"type": "web_search_20250305", "name": "web_search", "blocked_domains": ["a.example"], "max_uses": 2},
    ],
    tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    thinking={"type": "enabled", "budget_tokens": 2000, "display": "omitted"},
    output_config={"effort": "max", "format": {"type": "json_schema", "schema": SCHEMA}},
    context_management={"edits": [{"type": "clear_thinking_20251015"}]},
    stop_sequences=["x"],
    temperature=0.5,
) | {"system": [{"type": "text", "text": "x-anthropic-billing-header: a"}, {"type": "text", "text": "Rules.", **MARK}]}
_BLOB = {"inline_data": {"mime_type": "image/png", "data": PNG}}
_GEMINI = _sample(
    GEMINI,
    {"role": "user", "parts": [_BLOB, {"fileData": {"fileUri": LINK}}]},
    {
        "role": "model",
        "parts": [
            {"text": "R", "thought": True, "thoughtSignature": ENVELOPES[0]},
            {"text": "Hello", "thought_signature": "R0c="},
            {"executableCode": {"code": "x"}},
            {"function_call": {"name": "read", "args": {}}, "thoughtSignature": reasoning_state.pack(LAYOUT)},
        ],
    },
    {"parts": {"function_response": {"name": "read", "response": {"error": {"a": 1}}, "parts": [_BLOB]}}},
    more_tools=[{"google_search": {"exclude_domains": ["a.example"]}}, {"codeExecution": {}}],
    force="9x",
    thinking_config={"thinking_budget": 2000, "includeThoughts": True},
    responseSchema=SCHEMA,
    stopSequences=["x"],
    topK=4,
    seed=1,
)
_CURSOR = _CHAT | {
    "system": "Rules.",
    "messages": [*_CHAT["messages"], *write(MESSAGES, *LOOP)["messages"]],
    "tools": [*_CHAT["tools"], {"type": "custom", "name": "ApplyPatch"}, {"name": "flat", "input_schema": SCHEMA}],
}
SAMPLES = {CHAT: [_CHAT, _CURSOR, _RESPONSES], RESPONSES: [_RESPONSES], MESSAGES: [_MESSAGES], GEMINI: [_GEMINI]}
