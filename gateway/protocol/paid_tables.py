"""Which tools and options of a request are free, and which a vendor may charge for.

Names are in lower snake case, without a date. A tool that is not listed as free needs a price. A field that is not
listed is harmless, unless the profile's `paid_fields` or `model_fields` names it.
"""

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES

# The client runs these, or the vendor charges only for the tokens that they add.
FREE_TOOLS = {
    CHAT: {"function", "custom"},
    RESPONSES: {
        *("function", "custom", "namespace", "tool_search", "local_shell", "apply_patch"),
        *("computer", "computer_use_preview", "clock"),
    },
    ANTHROPIC: {
        *("custom", "bash", "text_editor", "computer", "computer_toolset", "browser_toolset", "memory", "wait"),
        *("tool_search_tool_bm25", "tool_search_tool_regex", "web_fetch"),
    },
    GEMINI: {"function_declarations", "computer_use", "url_context"},
}
# Free tools that bring whole pages and documents into the prompt.
FETCHING_TOOLS = {"web_fetch", "url_context"}
# Tools that are priced as `search`, beside every type that begins with "web_search".
SEARCH_TOOLS = {
    *("browser_search", "live_search", "openrouter:web_search", "google_search", "google_search_retrieval"),
    *("enterprise_web_search", "exa_ai_search", "parallel_ai_search"),
}
# Tools and options that run a second model, as does any tool that names one.
RUN_MODELS = {"advisor", "plugins", "openrouter:fusion", "openrouter:advisor", "openrouter:subagent"}
# No price for a call covers these: they use tokens at another model's prices.
NEVER_SOLD = {"advisor"}
# One feature that a request names in several ways.
SAME_TOOL = {"mcp_servers": "mcp", "mcp_toolset": "mcp"}
# Gemini's tools whose use shows in a reply. Any other counts once for each request, as Chat's tools do.
TRACED_AT_GEMINI = {"code_execution", "google_maps"}

# Objects whose fields some hosts read as if they stood at the top of the body.
NESTED_OPTIONS = (
    *("extra_body", "google", "generation_config", "provider_options", "gateway", "venice_parameters"),
    "additional_model_request_fields",
)
SEARCH_OPTIONS = (
    *("web_search_options", "enable_search", "search_parameters", "web_search", "enable_web_search"),
    *("enable_enhancement", "google_search", "google_search_retrieval"),
)
PAID_OPTIONS = (
    *("plugins", "mcp_servers", "inference_geo", "enable_code_interpreter", "compound_custom", "data_sources"),
    *("model_armor_config", "google_maps", "code_execution", "enable_web_scraping", "enable_x_search"),
)
# Leaving these out would break a promise to the client: where its data goes, or what screens it.
ESSENTIAL_OPTIONS = {"inference_geo", "model_armor_config"}
MODEL_OPTIONS = (
    *("model", "models", "fallbacks", "routing_config", "model_config", "model_selection_config"),
    # LiteLLM's
    *("context_window_fallbacks", "content_policy_fallbacks", "custom_llm_provider", "deployment_id", "user_config"),
    *("api_base", "base_url"),
)
# A router's hosts sell one model at different prices, so choosing among them is priced as `tool.provider`.
HOST_OPTIONS = ("provider",)  # OpenRouter's
GATEWAY_HOST_OPTIONS = ("order", "only", "sort", "byok")  # Vercel's, inside `gateway`
FREE_HOST_SETTINGS = {"allow_fallbacks", "max_price"}
PRIVACY_SETTINGS = {"zdr", "data_collection"}  # promises, like ESSENTIAL_OPTIONS
# A hold and a bill rest on the prompt, the output limit, the number of answers and the stream's usage. Some hosts also
# take these under other names, in other places or in another letter case, which would override what the gateway read.
METERED_FIELDS = (
    *("messages", "input", "contents", "stream", "stream_options"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"),
    *("n", "n_cmpl", "best_of", "candidate_count", "num_return_sequences"),
)
_IN_EVERY_FORMAT = {"messages", "input", "contents", "stream", "stream_options", "service_tier"}
# Where the gateway reads those fields, and the service tier.
OWN_FIELDS = {
    CHAT: {*_IN_EVERY_FORMAT, "max_tokens", "max_completion_tokens", "n"},
    RESPONSES: {*_IN_EVERY_FORMAT, "max_output_tokens"},
    ANTHROPIC: {*_IN_EVERY_FORMAT, "max_tokens"},
    GEMINI: {
        *(*_IN_EVERY_FORMAT, "serviceTier"),
        *(
            f"{config}.{name}"
            for config in ("generationConfig", "generation_config")
            for name in ("maxOutputTokens", "max_output_tokens", "candidateCount", "candidate_count")
        ),
    },
}
TIER_OPTIONS = ("service_tier", "speed")
MODALITY_OPTIONS = ("modalities", "response_modalities")
# Values with which an option orders nothing.
FREE_VALUES = {"", "off", "false", "global"}
FREE_PLUGINS = {"response-healing", "context-compression"}
# Only these are sold when they are named outside the format's own field, since a host may ignore them there.
DEARER_TIERS = {"priority", "fast", "ultrafast"}
STANDARD_TIERS = {
    *("", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"),
    *("service_tier_unspecified", "service_tier_standard"),
}

# How replies name a tool, in counters and items -> the types under which a request may have declared it.
REPORTED_AS = {
    "code_interpreter": ("code_interpreter", "code_execution", "enable_code_interpreter"),
    "code_execution": ("code_execution", "code_interpreter"),
    "bash_code_execution": ("code_execution",),
    "text_editor_code_execution": ("code_execution",),
    "python": ("code_interpreter",),
    "image_gen": ("image_generation",),
    "file_search": ("file_search", "collections_search"),
    "document_search": ("document_search", "attachment_search"),
    "program": ("programmatic_tool_calling",),
}
# Units that another's price can stand for. Flex never costs more than the standard tier, so it needs none: "".
ALSO_PRICED_BY = {
    "output_image": ("image",),
    "tier.fast": ("tier.priority",),
    "tier.priority": ("tier.fast",),
    "tier.flex": ("",),
}
