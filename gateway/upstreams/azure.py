"""Azure OpenAI and Microsoft Foundry, under an API key or an Entra application's CLIENT_ID:SECRET."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace
from requests import Response

from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.protocol.types import ANTHROPIC, CHAT, RESPONSES
from gateway.upstreams import cloud, direct, model_list, tokens, urls
from gateway.upstreams.adapter import COUNT_TOKENS, GENERATE, CloudSettings, Host, HttpRequest, UpstreamCall

_SCOPE = "https://ai.azure.com/.default"
_MEDIA = ("images/", "audio/")
_BY_DEPLOYMENT = (*_MEDIA, "completions")  # the v1 paths have these only in a preview, if at all
# A path as it is pasted from the portal: what lies before Azure's own part, as behind API Management, and that part.
_PATH = re.compile(
    r"(?P<before>.*?)(?P<own>/openai/v1|/openai/deployments/[^/]+|/openai|/models|/anthropic|)"
    r"(/(v1|deployments|chat|completions|responses|embeddings|messages|audio|images)\b.*)?",
    re.IGNORECASE,
)


class Azure(cloud.Cloud):
    settings = ("api_version", "tenant", "token_url")
    hosts = re.compile(r"\.(openai|services\.ai|cognitiveservices)\.azure\.(com|us|cn)\b")

    def complete(self, settings: CloudSettings, base_url: str, keys: Sequence[str]) -> CloudSettings:
        applications = [key for key in keys if ":" in key]
        if any(not all(key.split(":", 1)) for key in applications):
            raise InputError("An Entra application's key is written CLIENT_ID:SECRET.", code="invalid_entra_key")
        if applications and not (settings.get("tenant") or settings.get("token_url")):
            raise cloud.missing("tenant")
        return settings

    def warnings(self, host: Host) -> list[Message]:
        _, is_named, name = _parts(host.base_url)[1].partition("/deployments/")
        if not is_named:
            return []
        return [
            Message(
                "The base URL names the deployment {name}, so every model of this provider is sent to that one.",
                code="url_names_deployment",
                hint="To reach the others, end the URL at /openai/deployments.",
                name=name,
            )
        ]

    def format_of(self, host: Host, model: str, like: str, listed: str | None) -> str:
        own, name = _parts(host.base_url)[1], like.lower().rpartition("/")[2]
        if listed == ANTHROPIC or "claude" in name or own == "/anthropic":
            return ANTHROPIC
        if named := re.search(r"/(responses|chat/completions)/?$", urlsplit(host.base_url).path):
            return RESPONSES if named[1] == "responses" else CHAT
        if not self.root(host, CHAT, model, None).partition("?")[0].endswith("/v1"):
            return CHAT  # Responses is missing from most dated versions
        return listed or (RESPONSES if re.match(r"gpt-[5-9]|o[134]\b|codex", name) else CHAT)

    def root(self, host: Host, wire_format: str, model: str, own_url: str | None) -> str:
        url = own_url or host.base_url
        start, own = _parts(url)
        if wire_format == ANTHROPIC:
            return f"{start}/anthropic/v1"
        version = host.cloud.get("api_version") or "".join(parse_qs(urlsplit(url).query).get("api-version", [])[:1])
        is_dated = version[:1].isdigit()
        if own == "/openai/v1" or not (is_dated or own == "/models" or "/deployments" in url):
            return f"{start}/openai/v1" + (f"?api-version={version}" if version and not is_dated else "")
        path = "/openai" if wire_format == RESPONSES or own in ("", "/anthropic") else own
        return start + path + (f"?api-version={version}" if is_dated else "")

    def url(self, call: UpstreamCall) -> str:
        path, _, query = call.root.partition("?")
        if not query and call.operation.startswith(_BY_DEPLOYMENT):
            path = path.removesuffix("/v1")
        if not (query or path.endswith("/v1")):
            query = f"api-version={_default_version(path, call)}"
        if call.operation == model_list.OPERATION:
            path = re.sub(r"/deployments/[^/]+$", "", path)
        elif path.endswith("/openai") and not _is_responses(call):
            path += f"/deployments/{urls.segment(call.model)}"
        return super().url(replace(call, root=f"{path}?{query}"))

    def assemble(self, host: Host, secret: str, call: UpstreamCall) -> HttpRequest:
        key = secret if self.is_api_key(secret) else ""
        credential = {"x-api-key" if call.format == ANTHROPIC else "api-key": key} if key else {}
        return direct.request(self.url(call), cloud.headers_for(host, call, credential, key), call.body)

    def send(self, host: Host, secret: str, request: HttpRequest, idle_seconds: float | None = None) -> Response:
        client_id, is_application, client_secret = secret.partition(":")
        if not is_application:
            return super().send(host, secret, request, idle_seconds)
        tenant = host.cloud.get("tenant")
        url = host.cloud.get("token_url") or f"https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": client_secret}
        return tokens.send(host, secret, url, lambda: form | {"scope": _SCOPE}, request, idle_seconds)


def _default_version(path: str, call: UpstreamCall) -> str:
    """For a dated path, if the operator names none. The stable version lacks Responses and today's media models."""
    if path.endswith("/models"):
        return "2024-05-01-preview"
    is_new = _is_responses(call) or call.operation.startswith(_MEDIA)
    return "2025-04-01-preview" if is_new else "2024-10-21"


def _is_responses(call: UpstreamCall) -> bool:
    """Responses names its deployment in the body. A model of that format may still be asked for a completion."""
    return call.format == RESPONSES and call.operation in (GENERATE, COUNT_TOKENS)


def _parts(url: str) -> tuple[str, str]:
    """The URL up to Azure's own paths, and the start of the one that it names, if any."""
    found = _PATH.fullmatch(re.sub("/+", "/", urlsplit(url).path).rstrip("/"))
    assert found
    own = found["own"]
    return cloud.origin(url) + found["before"], own if "/deployments/" in own else own.lower()
