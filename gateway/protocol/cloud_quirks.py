"""The clouds' rows of `quirks.VENDOR_RULES`. Each cloud answers 400 to a beta or a field that it does not know."""

from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES
from gateway.protocol.wire import Json

Rules = tuple[tuple[tuple[str, ...], str, Json], ...]

# A name without a date stands for each of its dates.
_BETAS = ["context-1m", "context-management", "compact-2026-01-12", "computer-use", "tool-search-tool-2025-10-19"]
_BEDROCK_BETAS = [*_BETAS, "effort", "fine-grained-tool-streaming"]
_CLAUDE = {
    "body_fields": [
        *("model", "stream", "messages", "system", "max_tokens", "stop_sequences", "metadata"),
        *("temperature", "top_p", "top_k", "tools", "tool_choice", "thinking", "output_config"),
    ],
    "late_system": False,
    "linked_media": False,
}
_WITHOUT_SCHEMAS = {"output_schema": False, "refused_fields": ["tools.strict"]}
_INVOKE_REFUSES = ["tools.eager_input_streaming"]
_SINCE_OPUS_4_7 = r"claude-(\w+-(4-[7-9]\b|[5-9]|preview))"
_CONVERSE: Rules = (
    ((CONVERSE,), r"claude-|nova-", {"cache_marks": True, "result_status": True, "media_in_results": True}),
    ((CONVERSE,), r"claude-|nova-|mistral-large", {"results_alone": False}),
    ((CONVERSE,), r"claude-", {"needs_limit": True, "min_budget": 1024, "top_k": True}),
    ((CONVERSE,), r"claude-\w+-4-[56]\b", {"output_schema": True}),
    ((CONVERSE,), r"nova-", {"tool_cache_marks": False}),
    ((CONVERSE,), r"nova-2", {"thinking": ["level"], "sampling": "unless_thinking"}),
    ((CONVERSE,), r"gpt-", {"thinking": ["effort"], "thinks": "always"}),
    ((CONVERSE,), r"(mi[sx]|mini|magi|code|dev|pix|vox)s?tral-", {"call_ids": "nine"}),
    ((CONVERSE,), r"llama|deepseek-r1|palmyra", {"forced_tools": "never"}),
)
_GEMINI_REFUSES = [
    *("store", "cacheControl", "cache_control", "contents.parts.partMetadata", "contents.parts.part_metadata"),
    *("generationConfig.enableEnhancedCivicAnswers", "generation_config.enable_enhanced_civic_answers"),
    *("contents.parts.toolCall.toolName", "generationConfig.speechConfig.textNormalization"),
]
_OPENAI_CHAT = {"late_system": True, "reasoning_field": "", "top_k": False}
_MISTRAL = {  # whose own server runs behind the cloud, and is as strict there
    "reasoning_field": "",
    "seed_field": "random_seed",
    "prefill_field": "prefix",
    "refused_fields": ["store", "user", "safety_identifier", "verbosity"],
    "completions_usage_option": False,
}
_BEDROCK: Rules = (
    *_CONVERSE,
    ((ANTHROPIC, RESPONSES), "", {"search": "never"}),
    ((RESPONSES,), "", {"compaction": False}),
)

RULES: dict[str, Rules] = {
    "azure": (((CHAT,), "", {"cache_marks": False}), ((CHAT,), r"gpt-(?!oss)|o\d", _OPENAI_CHAT)),
    "bedrock": (
        *_BEDROCK,
        ((ANTHROPIC,), "", {**_CLAUDE, "betas": _BEDROCK_BETAS, "refused_fields": _INVOKE_REFUSES}),
        ((ANTHROPIC,), _SINCE_OPUS_4_7, {**_WITHOUT_SCHEMAS, "refused_fields": [*_INVOKE_REFUSES, "tools.strict"]}),
    ),
    "bedrock-mantle": (
        *_BEDROCK,
        ((ANTHROPIC,), "", {**_CLAUDE, "betas": [*_BEDROCK_BETAS, "interleaved-thinking", "structured-outputs"]}),
    ),
    "vertex": (
        ((ANTHROPIC,), "", {**_CLAUDE, **_WITHOUT_SCHEMAS, "betas": [*_BETAS, "interleaved-thinking", "web-search"]}),
        ((GEMINI,), "", {"refused_fields": _GEMINI_REFUSES}),
        ((CHAT,), "", {"limit_field": "max_tokens", "developer_role": False, "cache_marks": False}),
        ((CHAT,), r"(mistral|codestral)-", _MISTRAL),
    ),
}
