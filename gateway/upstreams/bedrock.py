"""Amazon Bedrock, under an API key or ACCESS_ID:SECRET[:TOKEN].

Its runtime host serves Claude through invoke, and most other models through Converse. Its second host, mantle, serves
Messages and OpenAI's formats at their own paths.
"""

import base64
import re
from collections.abc import Collection, Sequence
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace
from requests import Response

from gateway.base import fairness
from gateway.base.errors import InputError
from gateway.protocol import wire
from gateway.protocol.errors import invalid
from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, RESPONSES
from gateway.protocol.wire import Json
from gateway.upstreams import cloud, cloud_embeddings, direct, libraries, model_list, urls
from gateway.upstreams.adapter import COUNT_TOKENS, GENERATE, CloudSettings, Host, HttpRequest, UpstreamCall
from gateway.upstreams.aws_events import AwsFraming
from gateway.upstreams.framing import Framing, Reshaped

_API_VERSION = "bedrock-2023-05-31"
_PROFILE = re.compile(r"^(global|us|eu|apac|au|jp|in|ca|us-gov)\.")  # of an inference profile's id
_HOST = re.compile(r"\bbedrock-(?P<name>runtime|mantle)(-fips)?\.(?P<region>[a-z0-9-]+)\.")
_UNDER_OPENAI_PATH = re.compile(r"openai\.gpt-[5-9]|xai\.grok|google\.gemma-[4-9]")  # mantle's other models: /v1
_RESPONSES_ONLY_ON_MANTLE = re.compile(rf"{_UNDER_OPENAI_PATH.pattern}|openai\.gpt-oss-\d+b$")
_MAKER = re.compile(r"^[a-z-]+\.(?=[a-z])")
_EMBED = "embeddings"
_OPERATIONS = (GENERATE, COUNT_TOKENS, _EMBED, model_list.OPERATION)
# An access key as a credentials file or a shell's exports have it, and as the CSV file of AWS's console does.
_NAMED = r"(?im)^\W*(?:export |set |env:)?aws_{}[ \t]*=[ \t]*[\"']?([^\s\"']+)"
_CSV = re.compile(r"\b(AKIA[A-Z0-9]{16}),([A-Za-z0-9/+]{40})(?![^\s,])")
_OWN_PATH = re.compile(r"(/model/.*|(/openai|/anthropic)?/v1(/.*)?|/openai|/anthropic)?/*$")


class Bedrock(cloud.Cloud):
    settings = ("region",)
    hosts = _HOST

    def __init__(self, *, mantle: bool = False) -> None:
        self._mantle = self.lists_models = mantle

    def complete(self, settings: CloudSettings, base_url: str, keys: Sequence[str]) -> CloudSettings:
        signing = [key.split(":") for key in keys if ":" in key or re.fullmatch("A[KS]IA[A-Z0-9]{16}", key)]
        if any(len(parts) not in (2, 3) or not all(parts) for parts in signing):
            raise InputError("An AWS access key is written ACCESS_ID:SECRET[:TOKEN].", code="invalid_aws_key")
        named = _HOST.search(base_url)
        region = cloud.region(settings.get("region"), named["region"] if named else None)
        if not region and (signing or not base_url):
            raise cloud.missing("region")
        if signing or not self._mantle:
            libraries.require("aws")
        return {"region": region} if region else {}

    def default_url(self, settings: CloudSettings) -> str:
        return _url_of("mantle" if self._mantle else "runtime", settings.get("region", ""))

    def credential_in(self, text: str) -> str | None:
        names = ("access_key_id", "secret_access_key", "session_token", "bearer_token_bedrock")
        *parts, api_keys = (re.findall(_NAMED.format(name), text) for name in names)
        if any(len(found) > 1 for found in parts):
            raise InputError("That holds several AWS profiles. Give only the one to use.", code="several_aws_profiles")
        if any(parts):
            return ":".join("".join(found) for found in parts).removesuffix(":" * (not parts[2]))
        in_csv = _CSV.search(text)
        return ":".join(in_csv.groups()) if in_csv else next(iter(api_keys), None)

    def format_of(self, host: Host, model: str, like: str, listed: str | None) -> str:
        if "claude" in f"{model} {like}".lower():
            return ANTHROPIC
        if _RESPONSES_ONLY_ON_MANTLE.match(model):
            return RESPONSES
        return CHAT if self._is_mantle(host.base_url) or "/v1" in urlsplit(host.base_url).path else CONVERSE

    def root(self, host: Host, wire_format: str, model: str, own_url: str | None) -> str:
        url = own_url or host.base_url
        path = urlsplit(url).path
        start = cloud.origin(url) + _OWN_PATH.sub("", path, count=1)
        if wire_format == CONVERSE or ("embed" in model and not self._is_mantle(url)):
            return self._on("runtime", start, host)
        if wire_format == ANTHROPIC:
            return f"{start}/anthropic/v1" if self._is_mantle(url) or "/anthropic" in path else start
        if "/v1" in path and "/anthropic" not in path:
            return urls.root(url, wire_format)
        if _is_runtime_id(model) and not self._is_mantle(url):
            return f"{start}/openai/v1"
        return self._on("mantle", start, host) + ("/openai/v1" if _UNDER_OPENAI_PATH.match(model) else "/v1")

    def makers_name(self, model: str) -> str:
        name = _PROFILE.sub("", model.rpartition("/")[2]).replace("deepseek.", "deepseek-")
        return re.sub(r"(-v\d+|-\d)(:\w+)+$|-v1$", "", _MAKER.sub("", name))

    def listed_as(self, model: str, listed: Collection[str]) -> str | None:
        """A system profile's ARN ends in its id. Regional profiles share one price, and mantle's ids have no date."""
        name = model.rpartition("/")[2]
        bare = _PROFILE.sub("", name)
        is_regional = bare != name and not name.startswith("global.")
        dated = sorted(other for other in listed if re.fullmatch(rf"{re.escape(bare)}(-\d{{8}})?-v\d(:\d)?", other))
        regional = (f"us.{bare}", f"eu.{bare}") if is_regional else ()
        return cloud.first_listed((name, *regional, bare, *dated), listed)

    def url(self, call: UpstreamCall) -> str:
        if call.operation == _EMBED:
            return f"{call.root.removesuffix('/openai/v1')}/model/{urls.segment(call.model)}/invoke"
        if not _is_invoke(call):
            return super().url(call)
        if call.operation == COUNT_TOKENS:  # which takes no profile's id
            return f"{call.root}/model/{urls.segment(_PROFILE.sub('', call.model))}/count-tokens"
        return f"{call.root}/model/{urls.segment(call.model)}/invoke" + "-with-response-stream" * call.stream

    def assemble(self, host: Host, secret: str, call: UpstreamCall) -> HttpRequest:
        if call.operation not in _OPERATIONS:
            raise invalid("model", "this model's host has no such route")
        key = secret if self.is_api_key(secret) else ""
        headers = cloud.headers_for(host, call, {"authorization": f"Bearer {key}"} if key else {}, key)
        headers |= cloud.first_api_version(host, call)
        body = call.body
        if _is_invoke(call) and isinstance(body, dict):
            body = _invoke_body(body, headers.pop("anthropic-beta", ""), call.operation)
        elif call.operation == _EMBED and isinstance(body, dict):
            body = cloud_embeddings.for_bedrock(body, call.model)
        url = self.url(call)
        named = _HOST.search(url)
        on_runtime = "/model/" in url or (_is_runtime_id(call.model) and not self._mantle)
        service = "bedrock" if (named["name"] == "runtime" if named else on_runtime) else "bedrock-mantle"
        return replace(direct.request(url, headers, body), service=service)

    def send(self, host: Host, secret: str, request: HttpRequest, idle_seconds: float | None = None) -> Response:
        if request.url.endswith("-stream"):
            libraries.load("aws", "eventstream")  # before the call, which would be paid for and could not be read
        if not self.is_api_key(secret):
            request = fairness.compute(len(request.body or b""), partial(sign, request, secret, host.cloud["region"]))
        return super().send(host, secret, request, idle_seconds)

    def framing(self, operation: str) -> Framing:
        if operation == COUNT_TOKENS:
            return Reshaped(lambda document: document.replace(b'"inputTokens"', b'"input_tokens"'))
        return Reshaped(cloud_embeddings.from_bedrock) if operation == _EMBED else AwsFraming()

    def _is_mantle(self, url: str) -> bool:
        named = _HOST.search(url)
        return named["name"] == "mantle" if named else self._mantle

    def _on(self, name: str, url: str, host: Host) -> str:
        """The region's other host, if `url` is one of the two. Any other host is the operator's, and serves all."""
        region = host.cloud.get("region", "")
        return _url_of(name, region) if url in (_url_of("runtime", region), _url_of("mantle", region)) else url


def sign(request: HttpRequest, secret: str, region: str) -> HttpRequest:
    """Add a SigV4 signature. The signer is handed its credentials, so it never looks for any."""
    auth, credentials, aws = (libraries.load("aws", name) for name in ("auth", "credentials", "awsrequest"))
    method, signed = "GET" if request.body is None else "POST", {"content-type": request.headers["content-type"]}
    outgoing = aws.AWSRequest(method, request.url, signed, request.body)
    auth.SigV4Auth(credentials.Credentials(*secret.split(":")), request.service, region).add_auth(outgoing)
    return replace(request, headers=request.headers | {name.lower(): value for name, value in outgoing.headers.items()})


def _url_of(name: str, region: str) -> str:
    domain = "api.aws" if name == "mantle" else "amazonaws.com"
    return f"https://bedrock-{name}.{region}.{domain}" if region else ""


def _is_runtime_id(model: str) -> bool:
    return ":" in model or bool(_PROFILE.match(model))


def _is_invoke(call: UpstreamCall) -> bool:
    return (
        call.format == ANTHROPIC and call.operation != model_list.OPERATION and not call.root.endswith("/anthropic/v1")
    )


def _invoke_body(messages: Json, betas: str, operation: str) -> Json:
    body = {name: value for name, value in messages.items() if name not in ("model", "stream")}
    body["anthropic_version"] = _API_VERSION
    if betas:
        asked = (beta.strip() for beta in betas.split(","))
        body["anthropic_beta"] = list(dict.fromkeys([*(body.get("anthropic_beta") or ()), *asked]))
    if operation != COUNT_TOKENS:
        return body
    body.setdefault("max_tokens", ((body.get("thinking") or {}).get("budget_tokens") or 0) + 1)
    return {"input": {"invokeModel": {"body": base64.b64encode(wire.dumps(body)).decode()}}}
