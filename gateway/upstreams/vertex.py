"""Google's Vertex AI, under a service account or an express key: Gemini, Claude and the OpenAI-compatible models."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace
from requests import Response

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.protocol.wire import Json
from gateway.upstreams import cloud, cloud_embeddings, direct, libraries, service_accounts, tokens, urls
from gateway.upstreams.adapter import COUNT_TOKENS, EMBED, GENERATE, CloudSettings, Host, HttpRequest, UpstreamCall
from gateway.upstreams.framing import Framing, Reshaped

_API_VERSION = "vertex-2023-10-16"
_GLOBAL = "https://aiplatform.googleapis.com"
_PLACE = re.compile(r"/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)")
_HOST = re.compile(r"//(?:([a-z0-9-]+)-)?aiplatform\.(?:(us|eu)\.rep\.)?googleapis\.com")
_VERSION = re.compile(r"/v1(beta1)?(?=/|$)")
_PATHS = {
    GEMINI: "/publishers/google",
    ANTHROPIC: "/publishers/anthropic",
    RESPONSES: "/publishers/openai/v1",
    CHAT: "/endpoints/openapi",
}
_MISTRAL, _MISTRAL_PATH = re.compile(r"(mistral|codestral)-[^/]*$"), "/publishers/mistralai"
_COUNTED = ("contents", "systemInstruction", "system_instruction", "tools", "generationConfig", "generation_config")


class Vertex(cloud.Cloud):
    settings = ("project", "region", "token_url")
    hosts = _HOST
    lists_models = False

    def complete(self, settings: CloudSettings, base_url: str, keys: Sequence[str]) -> CloudSettings:
        accounts = [service_accounts.parse(key) for key in keys if service_accounts.is_one(key)]
        place, host = _PLACE.search(base_url), _HOST.search(base_url)
        in_url, of_host = place.groupdict() if place else {}, (host[1] or host[2]) if host else None
        in_file = {"project": accounts[0].project_id} if accounts and accounts[0].project_id else {}
        settings = {**in_file, **in_url, **settings}
        settings["region"] = cloud.region(settings.get("region"), of_host) or "global"
        if accounts and "project" not in settings:
            raise cloud.missing("project")
        if accounts:
            libraries.require("vertex")
        return settings

    def default_url(self, settings: CloudSettings) -> str:
        region = settings.get("region", "global")
        if region in ("us", "eu"):
            return f"https://aiplatform.{region}.rep.googleapis.com"
        return _GLOBAL if region == "global" else f"https://{region}-aiplatform.googleapis.com"

    def credential_in(self, text: str) -> str | None:
        return service_accounts.read(text) if service_accounts.is_one(text) else None

    def is_api_key(self, secret: str) -> bool:
        return not service_accounts.is_one(secret)

    def public_part(self, secret: str) -> str:
        return service_accounts.parse(secret).client_email[:100]

    def format_of(self, host: Host, model: str, like: str, listed: str | None) -> str:
        name = model.lower().removeprefix("models/")
        if name.startswith("claude"):
            return ANTHROPIC
        return CHAT if "/" in name or _MISTRAL.match(name) else GEMINI

    def root(self, host: Host, wire_format: str, model: str, own_url: str | None) -> str:
        if own_url and _PLACE.search(own_url):
            return urls.root(own_url, wire_format, exact=True)  # such as an endpoint that the operator deployed
        url, settings = own_url or host.base_url, host.cloud
        path = urlsplit(url).path.rstrip("/")
        version = _VERSION.search(path)
        start = cloud.origin(url) + (path[: version.end()] if version else f"{path}/v1")
        place = "/projects/{project}/locations/{region}".format_map(settings) if "project" in settings else ""
        is_mistral = wire_format == CHAT and _MISTRAL.match(model)
        return start + place + (_MISTRAL_PATH if is_mistral else _PATHS.get(wire_format, ""))

    def makers_name(self, model: str) -> str:
        return model.removesuffix("-maas").removesuffix("@default").replace("@", "-")

    def listed_as(self, model: str, listed: Collection[str]) -> str | None:
        bare = model.partition("@")[0]
        versions = sorted(other for other in listed if other.startswith(f"{bare}@"))
        return cloud.first_listed((*reversed(versions), bare), listed)

    def url(self, call: UpstreamCall) -> str:
        if call.operation == EMBED:
            name = urls.segment(call.model.removeprefix("models/"), safe="@")
            return f"{call.root}/models/{name}:{cloud_embeddings.vertex_method(call.model)}"
        is_claude = call.format == ANTHROPIC and call.operation in (GENERATE, COUNT_TOKENS)
        if not (is_claude or (call.root.endswith(_MISTRAL_PATH) and call.operation in (GENERATE, "completions"))):
            return super().url(call)
        model = "count-tokens" if call.operation == COUNT_TOKENS else urls.segment(call.model, safe="@")
        return f"{call.root}/models/{model}:{'streamRawPredict' if call.stream else 'rawPredict'}"

    def assemble(self, host: Host, secret: str, call: UpstreamCall) -> HttpRequest:
        key = secret if self.is_api_key(secret) else ""
        if key and call.format == GEMINI:  # an express key knows its own project, and only the global host knows it
            call = replace(call, root=_PLACE.sub("", call.root).replace(self.default_url(host.cloud), _GLOBAL, 1))
        headers = cloud.headers_for(host, call, {"x-goog-api-key": key} if key else {}, key)
        body = _body(call, call.body) if isinstance(call.body, dict) else call.body
        return direct.request(self.url(call), headers | cloud.first_api_version(host, call), body)

    def send(self, host: Host, secret: str, request: HttpRequest, idle_seconds: float | None = None) -> Response:
        if self.is_api_key(secret):
            return super().send(host, secret, request, idle_seconds)
        url = host.cloud.get("token_url") or service_accounts.TOKEN_URL
        return tokens.send(host, secret, url, partial(service_accounts.grant, secret), request, idle_seconds)

    def framing(self, operation: str) -> Framing:
        return Reshaped(cloud_embeddings.from_vertex) if operation == EMBED else super().framing(operation)


def _body(call: UpstreamCall, body: Json) -> Json:
    if call.operation == EMBED:
        return cloud_embeddings.for_vertex(body, call.model)
    if call.format == ANTHROPIC:
        kept = {name: value for name, value in body.items() if name != "model" or call.operation == COUNT_TOKENS}
        return kept | {"anthropic_version": _API_VERSION}
    if call.format != GEMINI or call.operation not in (GENERATE, COUNT_TOKENS):
        return body
    if call.operation == COUNT_TOKENS:
        whole = body.get("generateContentRequest", body)
        body = {name: value for name, value in whole.items() if name in _COUNTED}
    # Google's other API takes a turn without a role for the user's.
    turns = [turn | {"role": "model" if turn.get("role") == "model" else "user"} for turn in body.get("contents", ())]
    return body | {"contents": turns}
