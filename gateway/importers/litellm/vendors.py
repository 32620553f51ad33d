"""LiteLLM's names for vendors, and how a deployment's parameters say where its vendor is."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gateway.base.errors import InputError
from gateway.importers import databases
from gateway.importers.litellm.config import Config
from gateway.importers.site import NotCarriedError
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI
from gateway.routing import presets
from gateway.services.providers import ProviderChange

Take = Callable[[str], Any]  # gives one of a deployment's parameters, and marks it as carried
_ANY_KEY = "none"  # for a server that takes no key


class Vendor(NamedTuple):
    url: str = ""  # if the file gives none. The preset's, if there is one
    preset: str | None = None
    format: str = CHAT
    variables: str = ""  # how the names of its usual variables begin, if not with its own name
    is_local: bool = False


_VENDORS = {
    "openai": Vendor("https://api.openai.com/v1"),
    "anthropic": Vendor("https://api.anthropic.com", format=ANTHROPIC),
    "gemini": Vendor("https://generativelanguage.googleapis.com/v1beta", format=GEMINI),
    **{name: Vendor(preset=name) for name in ("deepseek", "openrouter", "moonshot", "xai", "mistral", "groq", "zai")},
    "dashscope": Vendor(preset="alibaba"),
    "volcengine": Vendor("https://ark.cn-beijing.volces.com/api/v3"),
    "together_ai": Vendor("https://api.together.xyz/v1", variables="TOGETHERAI"),
    "fireworks_ai": Vendor("https://api.fireworks.ai/inference/v1"),
    "deepinfra": Vendor("https://api.deepinfra.com/v1/openai"),
    "cerebras": Vendor("https://api.cerebras.ai/v1"),
    "sambanova": Vendor("https://api.sambanova.ai/v1"),
    "nvidia_nim": Vendor("https://integrate.api.nvidia.com/v1"),
    "perplexity": Vendor("https://api.perplexity.ai", variables="PERPLEXITYAI"),
    **dict.fromkeys(("ollama", "ollama_chat"), Vendor(preset="ollama", variables="OLLAMA", is_local=True)),
    "hosted_vllm": Vendor(preset="vllm", is_local=True),
    **dict.fromkeys(("lm_studio", "llamafile", "openai_like", "custom_openai", "litellm_proxy"), Vendor(is_local=True)),
}
_CLOUDS = ("azure", "azure_ai", "bedrock", "vertex_ai", "vertex_ai_beta")
# The vendors of the names that need no prefix.
_BARE_NAMES = (
    (r"gpt-|o\d|chatgpt-|codex-|text-embedding-(3|ada)|dall-e|tts-|whisper-|omni-moderation|ft:gpt", "openai"),
    (r"claude-", "anthropic"),
    (r"gemini-", "vertex_ai"),
    (r"((us|eu|apac|global)\.)?(anthropic|amazon|meta|mistral|cohere)\.", "bedrock"),
)


def split(model: str, named_vendor: str | None) -> tuple[str, str]:
    """The vendor, and its own name for the model."""
    prefix, slash, rest = model.partition("/")
    if named_vendor:
        return named_vendor, rest if prefix == named_vendor else model
    if vendor := next((name for pattern, name in _BARE_NAMES if re.match(pattern, model)), prefix if slash else ""):
        return vendor, rest if vendor == prefix else model
    raise NotCarriedError(f"the vendor of {model} is not known here; write it as VENDOR/{model}")


def connection(name: str, take: Take, file: Config) -> tuple[ProviderChange, str]:
    """A provider's settings, and its key."""
    if name not in (*_VENDORS, *_CLOUDS):
        raise NotCarriedError(f"the protocol of {name} is not known here; it may also have an OpenAI-compatible URL")
    if name == "bedrock":
        return _bedrock(take, file)
    if name.startswith("vertex_ai"):
        return _vertex(take, file)
    vendor = _VENDORS.get(name, Vendor())
    start = vendor.variables or name.upper()
    url = (
        take("api_base") or take("base_url") or file.variable(f"{start}_BASE_URL") or file.variable(f"{start}_API_BASE")
    )
    own_url = presets.PRESETS[vendor.preset].url if vendor.preset and name != "hosted_vllm" else vendor.url
    if not (url := str(url or own_url).rstrip("/")):
        raise NotCarriedError("it has no api_base")
    key = str(take("api_key") or file.variable(f"{start}_API_KEY"))
    if not (key or vendor.is_local):
        raise NotCarriedError(f"it has no api_key, and {start}_API_KEY is not set")
    if name in _CLOUDS:
        version = str(take("api_version") or file.variable(f"{start}_API_VERSION")) or None
        return ProviderChange(preset="azure", base_url=url, api_version=version), key
    if vendor.format == ANTHROPIC:
        url = url.removesuffix("/v1/messages") + "/v1"
    elif vendor.preset == "ollama":
        url = url.removesuffix("/v1") + "/v1"
    elif vendor.format == CHAT and not re.search(r"/v\d+$|/chat/completions$", url):
        url += "/chat/completions"  # so that no version is added to it
    return ProviderChange(preset=vendor.preset, base_url=url, format=vendor.format), key or _ANY_KEY


def _bedrock(take: Take, file: Config) -> tuple[ProviderChange, str]:
    signing = [
        str(part) for name in ("access_key_id", "secret_access_key", "session_token") if (part := take(f"aws_{name}"))
    ]
    if not (key := ":".join(signing) if len(signing) > 1 else take("api_key")) or take("aws_role_name"):
        raise NotCarriedError("it uses a role or the machine's AWS credentials, which the gateway never looks for")
    region = take("aws_region_name") or file.variable("AWS_REGION_NAME")
    url = take("aws_bedrock_runtime_endpoint") or take("api_base")
    return ProviderChange(preset="bedrock", region=str(region) or None, base_url=url and str(url)), str(key)


def _vertex(take: Take, file: Config) -> tuple[ProviderChange, str]:
    if not (key := take("vertex_credentials")):
        raise NotCarriedError("it uses the machine's Google credentials, which the gateway never looks for")
    if not isinstance(key, str):
        key = json.dumps(key)
    elif not key.startswith("{"):
        try:
            key = databases.read_file(file.path.parent / Path(key), 2**16).decode(errors="replace")
        except InputError:  # whose text would quote what may be a key after all
            raise NotCarriedError("the file in its vertex_credentials cannot be read") from None
    project = take("vertex_project") or file.variable("VERTEXAI_PROJECT")
    region = take("vertex_location") or file.variable("VERTEXAI_LOCATION") or "us-central1"
    url = take("api_base")
    return ProviderChange(
        preset="vertex", project=str(project) or None, region=str(region), base_url=url and str(url)
    ), key
