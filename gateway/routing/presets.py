"""Known vendors: the URL, format, name prefixes and suggested model that come with each name."""

from dataclasses import dataclass, field

from gateway.base.messages import Message
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.upstreams import ADAPTERS, urls
from gateway.upstreams.cloud import Cloud

REASON = Message("the vendor's preset", code="from_preset")


@dataclass(frozen=True)
class Suggestion:
    model: str
    context_window: int
    output_limit: int


@dataclass(frozen=True)
class Preset:
    url: str  # empty for a cloud, whose settings decide it
    vendor: str  # whose quirks apply
    catalog_id: str
    format: str = CHAT
    prefixes: tuple[str, ...] = ()
    suggestion: Suggestion | None = None
    urls: dict[str, str] = field(default_factory=dict)  # other formats on the same host
    adapter: str = "direct"  # one of `upstreams.ADAPTERS`
    also_chat: str | None = None  # a pattern for the models that it serves as Chat too, under the same URL
    is_local: bool = False  # a server that the operator runs, on any host, and that needs no key


_KIMI = Suggestion("kimi-k3.1-pro", 1_048_576, 131_072)
_GLM = Suggestion("glm-5.3", 1_000_000, 131_072)
_QWEN = Suggestion("qwen3.8-max", 1_000_000, 131_072)
_HOSTED_DEEPSEEK = Suggestion("deepseek-ai/DeepSeek-V4-Pro", 1_000_000, 384_000)

PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1",
        "anthropic",
        "anthropic",
        ANTHROPIC,
        ("claude-",),
        Suggestion("claude-sonnet-5-5", 1_000_000, 128_000),
    ),
    "openai": Preset(
        "https://api.openai.com/v1",
        "openai",
        "openai",
        RESPONSES,
        ("gpt-", "o1", "o3", "o4", "codex", "text-embedding-"),
        Suggestion("gpt-6.1-sol", 1_050_000, 128_000),
        also_chat=r"(?!.*(codex|-pro\b|deep-research|computer-use))",
    ),
    "google": Preset(
        "https://generativelanguage.googleapis.com/v1beta",
        "google",
        "google",
        GEMINI,
        ("gemini-",),
        Suggestion("gemini-3.8-flash", 1_048_576, 65_536),
        {CHAT: "https://generativelanguage.googleapis.com/v1beta/openai"},
    ),
    "deepseek": Preset(
        "https://api.deepseek.com",
        "deepseek",
        "deepseek",
        CHAT,
        ("deepseek-",),
        Suggestion("deepseek-v4-pro", 1_000_000, 384_000),
        {ANTHROPIC: "https://api.deepseek.com/anthropic/v1"},
    ),
    "siliconflow": Preset(
        "https://api.siliconflow.cn/v1", "siliconflow", "siliconflow-cn", CHAT, ("deepseek-",), _HOSTED_DEEPSEEK
    ),
    "siliconflow-intl": Preset(
        "https://api.siliconflow.com/v1", "siliconflow", "siliconflow", CHAT, ("deepseek-",), _HOSTED_DEEPSEEK
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "openrouter",
        "openrouter",
        suggestion=Suggestion("deepseek/deepseek-v4-pro", 1_000_000, 384_000),
    ),
    "moonshot": Preset("https://api.moonshot.ai/v1", "moonshot", "moonshotai", CHAT, ("kimi-",), _KIMI),
    "moonshot-cn": Preset("https://api.moonshot.cn/v1", "moonshot", "moonshotai-cn", CHAT, ("kimi-",), _KIMI),
    "zai": Preset("https://api.z.ai/api/paas/v4", "zai", "zai", CHAT, ("glm-",), _GLM),
    "zhipu": Preset("https://open.bigmodel.cn/api/paas/v4", "zai", "zhipuai", CHAT, ("glm-",), _GLM),
    "alibaba": Preset(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "alibaba",
        "alibaba",
        CHAT,
        ("qwen",),
        _QWEN,
        {ANTHROPIC: "https://dashscope-intl.aliyuncs.com/apps/anthropic/v1"},
    ),
    "alibaba-cn": Preset(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "alibaba",
        "alibaba-cn",
        CHAT,
        ("qwen",),
        _QWEN,
        {ANTHROPIC: "https://dashscope.aliyuncs.com/apps/anthropic/v1"},
    ),
    "xai": Preset(
        "https://api.x.ai/v1",
        "xai",
        "xai",
        RESPONSES,
        ("grok-",),
        Suggestion("grok-4.7", 500_000, 65_536),
        also_chat=r"(?!.*multi-agent)",
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        "mistral",
        "mistral",
        CHAT,
        ("mistral-", "codestral-", "devstral-"),
        Suggestion("mistral-medium-latest", 262_144, 32_768),
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1", "groq", "groq", suggestion=Suggestion("openai/gpt-oss-120b", 131_072, 65_536)
    ),
    "xiaomi": Preset(
        "https://api.xiaomimimo.com/v1",
        "xiaomi",
        "xiaomi",
        CHAT,
        ("mimo-",),
        Suggestion("mimo-v2.6-pro", 1_048_576, 131_072),
    ),
    **{
        name: Preset(
            f"https://{host}/anthropic/v1",
            "minimax",
            name,
            ANTHROPIC,
            ("minimax-",),
            Suggestion("MiniMax-M3", 1_000_000, 131_072),
            {CHAT: f"https://{host}/v1"},
        )
        for name, host in (("minimax", "api.minimax.io"), ("minimax-cn", "api.minimaxi.com"))
    },
    "azure": Preset(
        "", "azure", "azure", adapter="azure", also_chat=r"(?!.*(claude|codex|-pro\b|deep-research|computer-use))"
    ),
    **{
        name: Preset("", name, "amazon-bedrock", suggestion=Suggestion(model, 1_000_000, 128_000), adapter=name)
        for name, model in (
            ("bedrock", "global.anthropic.claude-sonnet-5-5"),
            ("bedrock-mantle", "anthropic.claude-sonnet-5-5"),
        )
    },
    "vertex": Preset(
        "", "vertex", "google-vertex", suggestion=Suggestion("gemini-3.8-flash", 1_048_576, 65_536), adapter="vertex"
    ),
    "ollama": Preset("http://127.0.0.1:11434/v1", "ollama", "", is_local=True),
    "vllm": Preset("http://127.0.0.1:8000/v1", "vllm", "", is_local=True),
    "llama.cpp": Preset("http://127.0.0.1:8080/v1", "llama.cpp", "", is_local=True),
}
_OTHER_NAMES = {
    "gemini": "google",
    "moonshotai": "moonshot",
    "kimi": "moonshot",
    "zhipuai": "zhipu",
    "glm": "zai",
    "dashscope": "alibaba-cn",
    "qwen": "alibaba",
    "siliconflow-cn": "siliconflow",
    "minimaxi": "minimax-cn",
    **dict.fromkeys(("azure-openai", "foundry"), "azure"),
    **dict.fromkeys(("amazon-bedrock", "aws-bedrock"), "bedrock"),
    **dict.fromkeys(("google-vertex", "vertex-ai", "vertex_ai"), "vertex"),
    **dict.fromkeys(("llamacpp", "llama-cpp", "llama_cpp", "llama-server"), "llama.cpp"),
}


def named(name: str) -> str | None:
    name = name.strip().lower()
    return name if name in PRESETS else _OTHER_NAMES.get(name)


def is_local(name: str | None) -> bool:
    """Whether this names the preset of a server that the operator runs."""
    known = named(name or "")
    return known is not None and PRESETS[known].is_local


def cloud_of(preset: str | None) -> Cloud | None:
    adapter = ADAPTERS[PRESETS[preset].adapter] if preset in PRESETS else None
    return adapter if isinstance(adapter, Cloud) else None


_BY_ORIGIN = {urls.origin(one.url): name for name, one in reversed(PRESETS.items()) if one.url and not one.is_local}


def at_host(url: str) -> str | None:
    return _BY_ORIGIN.get(urls.origin(url))
