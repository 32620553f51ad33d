"""What would be sent upstream for a request. It is built as a real one is, but not sent, held or logged."""

from typing import Any, TypedDict

from gateway.accounts import keys
from gateway.accounts.keys import Caller
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.endpoints.base import ClientRequest, Expansion, ProxyRequest
from gateway.endpoints.generation import ENDPOINTS
from gateway.protocol import translate, wire
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.relay import admission, attempt_runner, attempts, credentials
from gateway.routing import providers
from gateway.routing.key_pool import Candidate
from gateway.routing.table import Route
from gateway.routing.targets import Target
from models import ApiKey

_PATHS = {
    CHAT: "/v1/chat/completions",
    RESPONSES: "/v1/responses",
    ANTHROPIC: "/v1/messages",
    GEMINI: "/v1/models/<path:model>:generateContent",
}
_GEMINI_STREAM = "/v1/models/<path:model>:streamGenerateContent"
_SHORT_NAMES = {"chat": CHAT, "responses": RESPONSES, "messages": ANTHROPIC, "anthropic": ANTHROPIC, "gemini": GEMINI}
CLIENT_FORMATS = tuple(_PATHS)


class Preview(TypedDict):
    provider: str
    model: str  # as the upstream knows it
    format: str
    passthrough: bool
    url: str
    headers: dict[str, str]
    body: Any
    dropped: list[str]


def of(
    model: str,
    client_format: str,
    body: bytes,
    *,
    stream: bool = False,
    key: ApiKey | None = None,
    provider: str | None = None,
) -> Preview:
    """The request for the model's first target that can take it, or for its target at `provider`.

    With a `key`, that customer's limits, prices and stored items apply. Raises the refusal that a client would get.
    """
    caller = keys.caller_of(key) if key else keys.operator()
    client_format = inputs.choice(
        _SHORT_NAMES.get(inputs.plain(client_format), client_format), CLIENT_FORMATS, term("format")
    )
    request = _parse(caller, inputs.name(model, term("model's name")), client_format, body, stream)
    caller, route = admission.find_route(caller, request)
    targets = admission.admit(caller, request, route).targets
    if provider:
        chosen = providers.find(provider)
        if not (targets := [target for target in targets if target.upstream.id == chosen.id]):
            raise InputError(
                "{provider} does not serve {model}.", code="not_served_there", provider=chosen.name, model=route.name
            )
    refusals = []
    for target in targets:
        try:
            return _for_target(caller, request, route, target)
        except GatewayError as error:
            refusals.append(error)
    raise refusals[0]


def _parse(caller: Caller, model: str, client_format: str, body: bytes, stream: bool) -> ProxyRequest:
    path, given = _PATHS[client_format], translate.load(body)
    if client_format == GEMINI:
        path = _GEMINI_STREAM if stream else path
    else:
        given |= {"model": model, **({"stream": True} if stream else {})}
    endpoint = next(endpoint for endpoint in ENDPOINTS if path in endpoint.paths)
    arguments = {"model": model, "alt": "sse"}
    parsed = endpoint.parse(
        ClientRequest(caller.user_id, wire.dumps(given), arguments=arguments, config_version=caller.config_version)
    )
    while isinstance(parsed, Expansion):
        parsed = parsed.finish()
    return parsed


def _for_target(caller: Caller, request: ProxyRequest, route: Route, target: Target) -> Preview:
    upstream = target.upstream
    built = attempts.build(request, target, attempt_runner.destination(caller, route, target), "preview")
    http = attempts.assemble(built, Candidate(target, upstream.keys[0], None), request.stream, {})
    assert isinstance(http.body, bytes)
    secrets = credentials.of_upstream(upstream)
    return Preview(
        provider=upstream.name,
        model=target.model,
        format=target.format,
        passthrough=built.passthrough,
        url=credentials.from_url(http.url, secrets),
        headers=credentials.from_headers(http.headers.items(), secrets),
        body=wire.loads(http.body),
        dropped=list(built.dropped),
    )
