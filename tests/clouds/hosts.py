"""Scripted Azure, Bedrock and Vertex. Each checks credentials, paths, betas and fields, and then is a scripted vendor.

    cloud.reply(Turn("Hi"), Error(429), Verbatim(b"..."))      as for any vendor; Verbatim bytes are not reframed
    cloud.calls                                                what arrived, before it was put into a standard format
    cloud.issuer.issued, cloud.issuer.revoke()                 the tokens of Azure and Vertex
    add_route(gateway, cloud, "claude-sonnet-4-5")             a provider, a model and a customer

They share no code with the gateway, and verify signatures without the libraries that it signs with.
"""

import base64
import copy
import hashlib
import hmac
import itertools
import json
import re
import secrets
import struct
import time
import zlib
from calendar import timegm
from dataclasses import replace
from functools import cache
from urllib.parse import parse_qs, quote, unquote, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.clouds import converse
from tests.support import Raw, Route, Vendor
from tests.support.deployment import PRICES

API_KEY = "cloud-api-key-0123456789abcdef"
ACCESS_ID, AWS_SECRET, AWS_TOKEN = (
    "AKIAEXAMPLE000000001",
    "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
    "IQoJ/session+token==",
)
CLIENT_ID, CLIENT_SECRET = "11111111-2222-3333-4444-555555555555", "entra~Secret.value_0123456789"
EMAIL, PROJECT = "gateway@example-project.iam.gserviceaccount.com", "example-project"
GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
EVENT_STREAM = "application/vnd.amazon.eventstream"

_BETAS = {
    *("context-1m-2025-08-07", "context-management-2025-06-27", "compact-2026-01-12", "computer-use-2025-01-24"),
    "tool-search-tool-2025-10-19",
}
_INVOKE_BETAS = _BETAS | {"effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14"}
_MANTLE_BETAS = _INVOKE_BETAS | {"interleaved-thinking-2025-05-14", "structured-outputs-2025-11-13"}
_VERTEX_BETAS = _BETAS | {"interleaved-thinking-2025-05-14", "web-search-2025-03-05"}
_FIELDS = {
    *("messages", "system", "max_tokens", "stop_sequences", "metadata", "temperature", "top_p", "top_k", "tools"),
    *("tool_choice", "thinking", "output_config"),
}
_AWS_ERRORS = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
_numbers = itertools.count(1)


class Verbatim(Raw):
    """A reply that is already as the cloud would send it."""


class Refused(Exception):
    """A request that a correct gateway never sends."""


class Denied(Exception):
    """Credentials that the cloud does not accept, with its reply."""


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def key_file(name="ours", **changes):
    pem = private_key(name).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    fields = {"type": "service_account", "project_id": PROJECT, "private_key_id": "key1", "private_key": pem.decode()}
    return json.dumps({**fields, "client_email": EMAIL, "token_uri": GOOGLE_TOKEN_URL, **changes}, indent=2)


def frame(payload, **headers):
    """One frame of AWS's event stream. `event_type="x"` is the header `:event-type`."""
    block = b""
    for name, value in {"message_type": "event", **headers}.items():
        name = f":{name.replace('_', '-')}".encode()
        block += struct.pack(">B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    data = json.dumps({**payload, "p": "abcdef"}).encode() if payload is not None else b""
    prelude = struct.pack(">II", 16 + len(block) + len(data), len(block))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + block + data
    return start + struct.pack(">I", zlib.crc32(start))


def chunk(event):
    return frame({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}, event_type="chunk")


def signature(method, path, headers, names, body, secret, scope):
    """SigV4, in which the path is encoded a second time."""
    lines = "".join(f"{name}:{headers[name].strip()}\n" for name in names)
    canonical = "\n".join([method, quote(path), "", lines, ";".join(names), hashlib.sha256(body).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for piece in scope.split("/"):
        key = hmac.digest(key, piece.encode(), "sha256")
    return hmac.new(key, text.encode(), "sha256").hexdigest()


def need(condition, message):
    if not condition:
        raise Refused(message)


def check_claude(body, betas, known):
    """What all clouds refuse of Messages. `body` is without the fields that say where and how to send it."""
    need(known.issuperset(betas), f"invalid beta flag: {sorted(set(betas) - known)}")
    fields = _FIELDS | ({"context_management"} if "context-management-2025-06-27" in betas else set())
    need(fields.issuperset(body), f"{sorted(set(body) - fields)}: Extra inputs are not permitted")
    need(all(turn["role"] != "system" and len(turn) == 2 for turn in body["messages"]), "messages: Unexpected role")
    need((body.get("thinking") or {}).get("display") != "updates", "thinking.display: Input should be 'summarized'")
    blocks = [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    need(all(block.get("source", {}).get("type") != "url" for block in blocks), "URL sources are not supported")
    for holder in [*blocks, *body.get("tools", []), *(body["system"] if type(body.get("system")) is list else [])]:
        need("scope" not in (holder.get("cache_control") or {}), "cache_control.scope: Extra inputs are not permitted")
        need("defer_loading" not in holder or "tool-search-tool-2025-10-19" in betas, "defer_loading: Extra inputs")


def refuse_in_tools(body, *names):
    for name in names:
        need(all(name not in tool for tool in body.get("tools", [])), f"tools.{name}: Extra inputs are not permitted")


def header_betas(request):
    return [beta.strip() for beta in request.headers.get("anthropic-beta", "").split(",") if beta]


def as_messages(request, body, model, stream, path="/v1/messages"):
    headers = copy.deepcopy(request.headers)
    headers["anthropic-version"] = "2023-06-01"
    name = re.sub(r".*anthropic\.|-v\d(:\d)?$|@default", "", model).replace("@", "-")
    return replace(
        request, path=path, headers=headers, body=json.dumps({**body, "model": name, "stream": stream}).encode()
    )


class Issuer:
    """An OAuth server's tokens."""

    def __init__(self):
        self.issued, self.life, self.failures = [], 3600, []
        self.before = []  # controls, ahead of each reply
        self._expiry = {}

    def issue(self):
        if self.failures:
            return self.failures.pop(0)
        self.issued.append(f"token-{secrets.token_hex(16)}")
        self._expiry[self.issued[-1]] = time.time() + self.life
        return Raw({"access_token": self.issued[-1], "expires_in": self.life}, before=list(self.before))

    def revoke(self):
        self._expiry.clear()

    def accepts(self, request):
        return self._expiry.get(request.headers.get("Authorization", "").removeprefix("Bearer "), 0) > time.time()


class Cloud(Vendor):
    def __init__(self):
        super().__init__()
        self.calls, self.issuer = [], Issuer()

    def answer(self, request):
        try:
            if request.path == "/token":
                need(request.headers["Content-Type"] == "application/x-www-form-urlencoded", "That is not a form.")
                return self.sign_in({name: value for name, [value] in parse_qs(request.body.decode()).items()})
            self.calls.append(request)
            return self.serve(request)
        except Denied as denial:
            return denial.args[0]
        except Refused as refusal:
            self.refusals.append(f"{request.path}: {refusal}")
            return Raw({"message": str(refusal)}, status=400)

    def as_vendor(self, request):
        return super().answer(request)


class Azure(Cloud):
    keys = {"api key": API_KEY, "entra": f"{CLIENT_ID}:{CLIENT_SECRET}"}  # noqa: RUF012

    def options(self):
        return ["--preset", "azure", "--tenant", "contoso.example", "--token-url", f"{self.origin}/token"]

    def sign_in(self, form):
        need(form["grant_type"] == "client_credentials", "unsupported_grant_type")
        need(form["scope"] == "https://ai.azure.com/.default", "invalid_scope")
        if (form["client_id"], form["client_secret"]) != (CLIENT_ID, CLIENT_SECRET):
            return Raw({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid secret."}, status=401)
        return self.issuer.issue()

    def serve(self, request):
        url = urlsplit(request.path)
        is_claude, version = url.path.startswith("/anthropic/"), parse_qs(url.query).get("api-version", [""])[0]
        key = request.headers["x-api-key" if is_claude else "api-key"]
        if not (self.issuer.accepts(request) if "Authorization" in request.headers else key == API_KEY):
            raise Denied(Raw({"error": {"code": "401", "message": "Access denied due to invalid key."}}, status=401))
        operations = r"(chat/completions|completions|embeddings|audio/\w+|images/\w+)"
        if re.fullmatch("/openai/v1/(chat/completions|embeddings|responses(/input_tokens)?|models)", url.path):
            need(version in ("", "preview"), "API version not supported")
        elif re.fullmatch(f"/openai/v1/{operations}", url.path):
            need(version == "preview", "Resource not found")
        elif not re.fullmatch("/anthropic/v1/messages(/count_tokens)?", url.path):
            dated = rf"/openai/(deployments/[^/]+/{operations}|responses|models)|/models/(chat/completions|embeddings)"
            need(re.fullmatch(dated, url.path) and re.match(r"\d{4}-\d\d-\d\d", version), "Resource not found")
            need(url.path != "/openai/responses" or version >= "2025-03-01", "Responses needs a later api-version")
        return self.as_vendor(request)


class Bedrock(Cloud):
    keys = {"api key": API_KEY, "access key": f"{ACCESS_ID}:{AWS_SECRET}:{AWS_TOKEN}"}  # noqa: RUF012
    preset = "bedrock"

    def options(self):
        return ["--preset", self.preset, "--region", "us-east-1"]

    def serve(self, request):
        found = re.fullmatch("/model/([^/]+)/([a-z-]+)", request.path)
        self._authenticate(request, "bedrock" if found else "bedrock-mantle")
        if not found:
            return self._mantle(request)
        model, action = unquote(found[1]), found[2]
        if action == "count-tokens":
            need(model.startswith("anthropic."), "The provided model doesn't support counting tokens.")
            body = json.loads(base64.b64decode(request.json["input"]["invokeModel"]["body"]))
            need("max_tokens" in self._invoked(body, model), "max_tokens: Field required")
            return self._script.popleft() if self._script else Raw({"inputTokens": 42})
        if "embed" in model:
            need(action == "invoke" and request.json.keys() <= {"inputText", "dimensions"}, "Malformed input request")
            return self.as_vendor(request)
        need(action in ("invoke", "invoke-with-response-stream", "converse", "converse-stream"), "Unknown operation")
        is_converse = action.startswith("converse")
        if is_converse:
            problem = converse.problem(request.json, model)
            need(not problem, problem)
        body = converse.as_messages(request.json) if is_converse else self._invoked(request.json, model)
        reply = self.as_vendor(as_messages(request, body, model, action.endswith("stream")))
        return reply if isinstance(reply, Verbatim) else self._reframed(reply, is_converse)

    def _authenticate(self, request, service):
        given = request.headers.get("Authorization", "")
        need("x-api-key" not in request.headers, "Only one way to authenticate may be used.")
        if given == f"Bearer {API_KEY}":
            return
        signed = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", given)
        if not signed:
            raise Denied(aws_error(403, "Authentication failed: Please make sure your API Key is valid."))
        access_id, scope, names, sent = signed.groups()
        names, date = names.split(";"), request.headers["x-amz-date"]
        if (access_id, request.headers["x-amz-security-token"]) != (ACCESS_ID, AWS_TOKEN):
            raise Denied(aws_error(403, "The security token included in the request is invalid.", "UnrecognizedClient"))
        need(scope == f"{date[:8]}/us-east-1/{service}/aws4_request", f"Credential should be scoped to {service}")
        need({"host", "x-amz-date", "x-amz-security-token"} <= set(names), "A header must be signed.")
        need(abs(timegm(time.strptime(date, "%Y%m%dT%H%M%SZ")) - time.time()) < 300, "Signature expired")
        if sent != signature(request.method, request.path, request.headers, names, request.body, AWS_SECRET, scope):
            said = f"The signature does not match. The canonical string was 'x-amz-security-token:{AWS_TOKEN}'"
            raise Denied(aws_error(403, said, "InvalidSignature"))

    def _mantle(self, request):
        known = "/anthropic/v1/messages(/count_tokens)?|(/openai)?/v1/(responses|chat/completions|models)"
        if not re.fullmatch(known, request.path):
            return aws_error(404, "Unknown operation", "UnknownOperation")
        if request.path.startswith("/anthropic"):
            body = {name: value for name, value in request.json.items() if name not in ("model", "stream")}
            check_claude(body, header_betas(request), _MANTLE_BETAS)
        elif request.method == "POST":
            need(
                request.path.startswith("/openai") == ("gpt-5" in request.model), "The model does not support this path"
            )
        return self.as_vendor(request)

    def _invoked(self, body, model):
        body = dict(body)
        need(body.pop("anthropic_version", None) == "bedrock-2023-05-31", "Invalid API version")
        betas = body.pop("anthropic_beta", [])
        check_claude(body, betas, _INVOKE_BETAS)
        refuse_in_tools(body, "eager_input_streaming")
        if re.search(r"claude-[a-z]+-(4-[78]|[5-9])", model):
            refuse_in_tools(body, "strict")
            need("format" not in body.get("output_config", {}), "output_config.format: Extra inputs are not permitted")
        return body

    def _reframed(self, reply, is_converse):
        if reply.status != 200:
            return aws_error(reply.status, json.loads(reply.steps[0])["error"]["message"])
        if reply.headers["Content-Type"] == "application/json":
            return Raw(converse.whole(json.loads(reply.steps[0])), before=reply.before) if is_converse else reply
        steps = []
        for step in reply.steps:
            event = json.loads(step.partition(b"data: ")[2]) if isinstance(step, bytes) else None
            if event is None:
                steps.append(step)
            elif event["type"] == "error":
                name = "throttlingException" if "rate" in event["error"]["type"] else "modelStreamErrorException"
                steps.append(
                    frame({"message": event["error"]["message"]}, message_type="exception", exception_type=name)
                )
            elif is_converse:
                steps += [frame(payload, event_type=name) for name, payload in converse.events(event)]
            else:
                metrics = {"amazon-bedrock-invocationMetrics": {"invocationLatency": 5}}
                steps.append(chunk(event | metrics if event["type"] == "message_stop" else event))
        return Raw(*steps, content_type=EVENT_STREAM, before=reply.before)


class Mantle(Bedrock):
    preset = "bedrock-mantle"


def aws_error(status, message, name=None):
    kind = f"{name or _AWS_ERRORS.get(status, 'InternalServer')}Exception:http://internal.example/coral/"
    return Verbatim({"message": message}, status=status, headers={"x-amzn-errortype": kind})


class Vertex(Cloud):
    @property
    def keys(self):
        return {"api key": API_KEY, "service account": key_file()}

    def options(self):
        return [
            "--preset",
            "vertex",
            "--project",
            PROJECT,
            "--region",
            "us-east5",
            "--token-url",
            f"{self.origin}/token",
        ]

    def sign_in(self, form):
        need(form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer", "unsupported_grant_type")
        head, claims, signed = (base64.urlsafe_b64decode(part + "==") for part in form["assertion"].split("."))
        head, claims = json.loads(head), json.loads(claims)
        need(
            (head["alg"], head["kid"], claims["iss"], claims["aud"]) == ("RS256", "key1", EMAIL, GOOGLE_TOKEN_URL),
            "jwt",
        )
        need(claims["scope"] == "https://www.googleapis.com/auth/cloud-platform", "invalid_scope")
        need(abs(claims["iat"] - time.time()) < 300 and 0 < claims["exp"] - claims["iat"] <= 3600, "Check iat and exp")
        try:
            text = form["assertion"].rpartition(".")[0].encode()
            private_key("ours").public_key().verify(signed, text, padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return Raw({"error": "invalid_grant", "error_description": "Invalid JWT Signature."}, status=400)
        return self.issuer.issue()

    def serve(self, request):
        place = f"/v1/projects/{PROJECT}/locations/us-east5"
        is_express = request.headers["x-goog-api-key"] == API_KEY and request.path.startswith("/v1/publishers/google/")
        if not (is_express or (self.issuer.accepts(request) and "x-goog-api-key" not in request.headers)):
            error = {
                "code": 401,
                "message": "Request had invalid authentication credentials.",
                "status": "UNAUTHENTICATED",
            }
            raise Denied(Raw({"error": error}, status=401))
        need(is_express or request.path.startswith(place), "The project or the location is wrong.")
        path = request.path.removeprefix("/v1" if is_express else place)
        if request.method == "GET":
            return Raw("<html>Not found</html>", status=404)
        if found := re.fullmatch("/publishers/anthropic/models/([^/]+):(rawPredict|streamRawPredict)", path):
            return self._claude(request, found[1], found[2] == "streamRawPredict")
        if path.startswith("/publishers/mistralai/models/"):
            need(path.endswith(":streamRawPredict" if request.stream else ":rawPredict"), "The method is wrong.")
            return self.as_vendor(replace(request, path="/fim" if "prompt" in request.json else "/chat/completions"))
        if path not in ("/endpoints/openapi/chat/completions", "/publishers/openai/v1/responses"):
            self._check_gemini(path, request.json)
        return self._script.popleft() if path.endswith(":countTokens") and self._script else self.as_vendor(request)

    def _claude(self, request, model, stream):
        body = dict(request.json)
        need(body.pop("anthropic_version", None) == "vertex-2023-10-16", "anthropic_version: Field required")
        need(body.pop("stream", False) == stream, "The method and `stream` disagree.")
        if model == "count-tokens":
            need(body.pop("model", None), "model: Field required")
        check_claude(body, header_betas(request), _VERTEX_BETAS)
        refuse_in_tools(body, "eager_input_streaming", "strict")
        need(not body.get("output_config"), "output_config: Extra inputs are not permitted")
        path = "/v1/messages/count_tokens" if model == "count-tokens" else "/v1/messages"
        return self.as_vendor(as_messages(request, body, model, stream, path))

    def _check_gemini(self, path, body):
        methods = r"generateContent|streamGenerateContent\?alt=sse|countTokens|predict|embedContent"
        need(re.fullmatch(f"/publishers/google/models/[^/]+:({methods})", path), "Not found")
        unknown = {"store", "cacheControl", "generateContentRequest", "requests", "model"} & body.keys()
        need(not unknown, f"Unknown name {unknown}")
        need("enableEnhancedCivicAnswers" not in body.get("generationConfig", {}), "Unknown name")
        need(all(turn.get("role") in ("user", "model") for turn in body.get("contents", [])), "Please use a valid role")


def add_provider(gateway, cloud, *options, key=None, path=""):
    """A new provider's name. By default its key is the cloud's own kind, which signs or gets tokens."""
    name, key = f"cloud{next(_numbers)}", key or list(cloud.keys.values())[-1]
    gateway.run("provider", "add", name, *cloud.options(), "--base-url", cloud.origin + path, "--key", key, *options)
    return name


def add_route(gateway, cloud, upstream, *options, provider=(), key=None, path="", prices=PRICES, name=None):
    """`options` are for `model add`, and `provider` for `provider add`."""
    added, name = add_provider(gateway, cloud, *provider, key=key, path=path), name or f"cloudmodel{next(_numbers)}"
    priced = [f"--{bucket}-price={price}" for bucket, price in prices.items()]
    gateway.run("model", "add", name, "--provider", added, "--upstream-model", upstream, *priced, *options)
    return Route(gateway, added, name, *gateway.customer())
