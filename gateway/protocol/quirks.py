"""Built-in profile flags for known models and vendors. Rules apply in order, so later ones override earlier ones."""

import re

from gateway.protocol import cloud_quirks
from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES
from gateway.protocol.wire import Json

_OPENAI = (CHAT, RESPONSES)
_CLAUDE = (ANTHROPIC, CONVERSE)
_LOW_HIGH = ["low", "medium", "high"]
_ADAPTIVE = {"thinking": ["adaptive", "effort"], "efforts": [*_LOW_HIGH, "xhigh", "max"], "sampling": "never"}
_REASONING_CONTENT = {"reasoning_field": "reasoning_content"}
_NO_SCHEMA = {"output_schema": False}
_NOT_CLAUDE = {
    **_NO_SCHEMA,
    "attribution": False,
    "deferred_tools": False,
    "late_system": False,
    "search": "never",
    "compaction": False,
}
_OPENAI_MODEL = {"schemas": "openai", "plain_reasoning": False}

# (formats, pattern matched at the start of the model id's last path segment, flags)
MODEL_RULES: tuple[tuple[tuple[str, ...], str, Json], ...] = (
    (_OPENAI, r"(chat)?gpt-(?!oss)|o[134]\b|codex", _OPENAI_MODEL),
    ((RESPONSES,), r"gpt-(?!oss)|o[134]\b|codex", {"compaction": True}),
    (_OPENAI, r"gpt-(3|4(-|$)|4o-2024-05)", _NO_SCHEMA),
    (_OPENAI, r"gpt-(3|4)|chatgpt-|gpt-[\d.]+-chat", {"thinking": []}),
    (
        _OPENAI,
        r"(o[134]\b|gpt-[5-9]|codex)(?!.*-chat)",
        {
            "thinking": ["effort"],
            "thinks": "always",
            "efforts": _LOW_HIGH,
            "sampling": "never",
            "limit_field": "max_completion_tokens",
            "max_stops": 0,
        },
    ),
    (_OPENAI, r"gpt-5(-mini|-nano|-\d|$)", {"efforts": ["minimal", *_LOW_HIGH]}),
    (
        _OPENAI,
        r"gpt-(5\.|[6-9])(?!.*-(chat|codex|pro))",
        {"thinks": "on_request", "efforts": ["none", *_LOW_HIGH, "xhigh"], "sampling": "unless_thinking"},
    ),
    (_OPENAI, r"gpt-5\.1(-\d|$)", {"efforts": ["none", *_LOW_HIGH]}),
    (_OPENAI, r"gpt-(5\.[5-9]|[6-9])(?!.*-(chat|codex|pro))", {"thinks": "by_default"}),
    (_OPENAI, r"gpt-(5\.[4-9]|[6-9])", {"phases": True}),
    ((CHAT,), r"gpt-(5\.[4-9]|[6-9])", {"tools": "unless_thinking"}),
    (
        _OPENAI,
        r"gpt-6(-astra|\.1-sol|\.[2-9])",
        {"thinks": "always", "efforts": [*_LOW_HIGH, "xhigh"], "sampling": "never"},
    ),
    ((RESPONSES,), r"gpt-6(-astra|\.1-sol|\.[2-9])", {"efforts": [*_LOW_HIGH, "xhigh", "max"]}),
    # A Claude that no later rule names is taken to be like the newest.
    (
        _CLAUDE,
        r"claude-(opus|sonnet|haiku|fable|mythos)-(\d|preview)",
        {**_ADAPTIVE, "thinks": "always", "forced_tools": "never", "prefill": False, "late_system": True},
    ),
    (_CLAUDE, r"claude-", {"schemas": "closed"}),
    ((ANTHROPIC,), r"claude-((opus|sonnet)-(4[-.][6-9]\b|[5-9])|fable|mythos)", {"compaction": True}),
    (_CLAUDE, r"claude-(fable|mythos)-(5(?![-.]\d\b)|preview)", {"forced_tools": "always"}),
    (_CLAUDE, r"claude-sonnet-5[-.]5\b", {"thinks": "by_default", "thinking_off": "between_tools"}),
    (
        _CLAUDE,
        r"claude-((opus|sonnet)-5(?![-.]\d\b)|haiku-5)",
        {"thinks": "by_default", "forced_tools": "always"},
    ),
    (_CLAUDE, r"claude-\w+-4", {"thinks": "on_request", "forced_tools": "always"}),
    (_CLAUDE, r"claude-(sonnet-5(?![-.]\d\b)|\w+-4(?![-.]8\b))", {"late_system": False}),
    (
        _CLAUDE,
        r"claude-(3|\w+-4(?![-.][78]\b))",
        {
            "thinking": ["budget"],
            "sampling": "unless_thinking",
            "forced_tools": "unless_thinking",
            "prefill": True,
            "late_system": False,
        },
    ),
    (_CLAUDE, r"claude-(3|\w+-4(-0|-\d{8}|@|$))", _NO_SCHEMA),
    (_CLAUDE, r"claude-3(?![-.]7)", {"thinking": []}),
    ((*_CLAUDE, CHAT), r"claude-\w+-4[-.][156]\b", {"temperature_with_top_p": False}),
    (_CLAUDE, r"claude-opus-4[-.]5\b", {"thinking": ["budget", "effort"], "efforts": _LOW_HIGH}),
    (
        _CLAUDE,
        r"claude-\w+-4[-.]6\b",
        {"thinking": ["adaptive", "budget", "effort"], "efforts": [*_LOW_HIGH, "max"], "prefill": False},
    ),
    ((ANTHROPIC,), r"deepseek|kimi|glm|minimax|qwen|mimo|gpt-|gemini|grok", _NOT_CLAUDE),
    ((CHAT,), r"deepseek|kimi|glm|minimax|qwen|mimo|llama|gemma|m(ini|agi|i)stral", {"developer_role": False}),
    ((GEMINI, CHAT), r"gemini-", {"penalties": False}),
    ((GEMINI,), r"gemini-[12]", {"thinking": [], "search": "alone", "media_in_results": False}),
    ((GEMINI,), r"gemini-[12]", {"search_per_prompt": True, "json_with_tools": False}),
    ((GEMINI, CHAT), r"gemini-.*-image|gpt-\d.*-image", {"image_output": True}),
    ((GEMINI,), r"gemini-2\.5", {"thinking": ["budget"], "max_budget": 24576}),
    ((GEMINI,), r"gemini-2\.5-flash-lite", {"thinks": "on_request", "min_budget": 512}),
    ((GEMINI,), r"gemini-2\.5-pro", {"thinks": "always", "min_budget": 128, "max_budget": 32768}),
    ((GEMINI,), r"gemini-[3-9]", {"thinking": ["level"], "thinks": "always", "efforts": _LOW_HIGH}),
    ((GEMINI,), r"gemini-3(\.[1-6])?-flash", {"efforts": ["minimal", *_LOW_HIGH]}),
    ((GEMINI,), r"gemini-3-pro", {"efforts": ["low", "high"]}),
    ((GEMINI,), r"gemini-4-(hydrogen|neon)", {"efforts": [*_LOW_HIGH, "xhigh"]}),
    ((GEMINI,), r"gemini-(3\.[6-9]|[4-9])", {"prefill": False}),
    (
        (CHAT,),
        r"deepseek-(v[4-9]|reasoner|flash|pro)|kimi-k(2[.-](thinking|[5-9])|[3-9])",
        {**_REASONING_CONTENT, "reasoning_required": True, "thinks": "by_default", "forced_tools": "unless_thinking"},
    ),
    ((CHAT,), r"kimi-k(2\.7|[3-9])", {"thinks": "always"}),
    ((CHAT,), r"kimi-k[3-9]", {"forced_tools": "always"}),
    ((CHAT,), r"(mistral|ministral|magistral|codestral|devstral|pixtral)-", {"call_ids": "nine"}),
    (_OPENAI, r"(chat)?gpt-image", {"image_response_format": False}),
    (_OPENAI, r"(distil-|faster-)?whisper(?!-1$)", {"verbose_transcripts": True}),
)

_DIALECT = {"limit_field": "max_tokens", "developer_role": False, "cache_marks": False}
_OPENAI_CHAT = {
    "limit_field": "max_completion_tokens",
    "late_system": True,
    "openai_hints": True,
    "reasoning_field": "",
    "cache_marks": False,
    "top_k": False,
}
_SWITCHED = {**_DIALECT, **_NO_SCHEMA, **_REASONING_CONTENT, "thinking": ["switch"], "thinks": "by_default"}
_QWEN_STYLE = {**_DIALECT, **_REASONING_CONTENT, "thinking": ["enable_thinking"], "forced_tools": "unless_thinking"}
_TAKES_NO_PAST_REASONING = {**_DIALECT, "reasoning_field": "", "reasoning_required": False}

# vendor -> rules as above. They come after the model rules: a host decides which fields it takes.
VENDOR_RULES: dict[str, tuple[tuple[tuple[str, ...], str, Json], ...]] = {
    "openai": (((CHAT,), "", _OPENAI_CHAT), (_OPENAI, "", {**_OPENAI_MODEL, "default_tier": True})),
    "google": (
        ((GEMINI,), "", {"penalties": False}),
        ((CHAT,), "", {**_TAKES_NO_PAST_REASONING, "call_signatures": True, "efforts": ["none", *_LOW_HIGH]}),
    ),
    "deepseek": (
        ((ANTHROPIC,), "", _NOT_CLAUDE),
        (_OPENAI, "", {"completions_route": "/beta/completions"}),
        (
            (CHAT,),
            "",
            {
                **_SWITCHED,
                "thinking": ["switch", "effort"],
                "efforts": ["low", "high", "max"],
                "reasoning_required": True,
                "forced_tools": "unless_thinking",
                "inputs": ["image"],
                "max_stops": 16,
            },
        ),
        ((CHAT,), r"deepseek-(chat|reasoner|v3|v4-pro)(?!.*vision)", {"inputs": []}),
    ),
    "moonshot": (
        ((CHAT,), "", {**_DIALECT, **_REASONING_CONTENT, "thinking": [], "max_temperature": 1}),
        ((CHAT,), r"kimi-k2\.[56]", {"thinking": ["switch"], "sampling": "never"}),
        (
            (CHAT,),
            r"kimi-k[3-9]",
            {"thinking": ["effort"], "efforts": ["low", "high", "max"], "sampling": "never"},
        ),
    ),
    "zai": (
        ((CHAT,), "", {**_SWITCHED, "max_temperature": 1}),
        ((CHAT,), r"glm-5\.2", {"thinking": ["switch", "effort"], "efforts": ["high", "max"]}),
        (
            (CHAT,),
            r"glm-(5\.[3-9]|[6-9])",
            {"thinking": ["effort"], "thinks": "always", "efforts": ["low", "high", "max"]},
        ),
    ),
    "xiaomi": (((CHAT,), "", _SWITCHED),),
    "alibaba": (
        ((CHAT,), "", _QWEN_STYLE),
        ((CHAT,), r"qwen3\.[5-9]", {"thinks": "by_default"}),
        ((CHAT,), r"qwen3-[\d.]+b(-a\d+b)?$", {"thinks": "by_default", "thinks_unstreamed": False}),
    ),
    "siliconflow": (((CHAT,), "", {**_QWEN_STYLE, "min_budget": 128, "max_budget": 32768, "image_fields": "batch"}),),
    "openrouter": (
        (
            (CHAT,),
            "",
            {
                "thinking": ["openrouter", "effort"],
                "reasoning_field": "reasoning",
                "reasoning_required": False,
                "top_k": True,
                "tools": "always",
            },
        ),
        ((CHAT,), r"claude-", {"cache_marks": True}),
        ((*_OPENAI, ANTHROPIC), "", {"model_fields": ["preset", "route"], "compaction": False}),
        (_OPENAI, "", {"images_route": "images", "verbose_transcripts": False}),
    ),
    "mistral": (
        ((CHAT,), "", {**_TAKES_NO_PAST_REASONING, "call_ids": "nine", "efforts": ["none", "high"]}),
        ((CHAT,), "", {"seed_field": "random_seed", "prefill_field": "prefix"}),
        ((CHAT,), "", {"refused_fields": ["store", "user", "safety_identifier", "verbosity"]}),
        ((CHAT,), "", {"completions_route": "fim/completions", "completions_usage_option": False}),
    ),
    "groq": (((CHAT,), "", {**_TAKES_NO_PAST_REASONING, "efforts": _LOW_HIGH, "json_with_tools": False}),),
    "xai": (((CHAT,), "", {**_DIALECT, "late_system": True}),),
    **cloud_quirks.RULES,
}


def built_in(wire_format: str, model: str, vendor: str | None) -> Json:
    """The flags that the rules give a model at a vendor."""
    name = model.lower().rpartition("/")[2]
    flags: Json = {}
    for formats, pattern, rule in (*MODEL_RULES, *VENDOR_RULES.get(vendor or "", ())):
        if wire_format in formats and re.match(pattern, name):
            flags.update(rule)
    return flags
