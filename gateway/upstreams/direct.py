"""The adapter for a host that serves a wire format at that format's own paths, under a static key."""

from collections.abc import Mapping

from requests import Response

from gateway.protocol import wire
from gateway.upstreams import transport, urls
from gateway.upstreams.adapter import Adapter, EncodedBody, Host, HttpRequest, UpstreamCall
from gateway.upstreams.conventions import CONVENTIONS

_COMMON = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "llm-gateway"}


class Direct(Adapter):
    def url(self, call: UpstreamCall) -> str:
        convention = CONVENTIONS[call.format]
        path = (call.stream and convention.stream_paths.get(call.operation)) or convention.paths.get(call.operation)
        if path and "{model}" in path:
            path = path.format(model=urls.segment(call.model.removeprefix("models/"), convention.safe_in_model))
        if call.operation.startswith("/"):  # beside the root's version, as DeepSeek's /beta is
            return urls.join(urls.without_version(call.root), call.operation, call.query)
        path, _, query = (path or f"/{call.operation}").partition("?")
        return urls.join(call.root, path, query or call.query)

    def assemble(self, host: Host, secret: str, call: UpstreamCall) -> HttpRequest:
        return request(self.url(call), headers_for(host, secret, call.format, call.client_headers), call.body)

    def send(self, host: Host, secret: str, request: HttpRequest, idle_seconds: float | None = None) -> Response:
        return transport.send(host, request.url, request.headers, request.body, idle_seconds)


def request(url: str, headers: dict[str, str], body: wire.Json | EncodedBody | None) -> HttpRequest:
    if isinstance(body, EncodedBody):
        return HttpRequest(url, headers | {"content-type": body.content_type}, body.data)
    return HttpRequest(url, headers, None if body is None else wire.dumps(body))


def headers_for(host: Host, secret: str, wire_format: str, client: Mapping[str, str] | None) -> dict[str, str]:
    """The format's own headers, then those that a passthrough forwards from its `client`, then the operator's."""
    convention = CONVENTIONS[wire_format]
    credentials = {convention.key_header: convention.key_prefix + secret} if secret else {}  # a local server has none
    headers = {**_COMMON, **credentials, **convention.headers}
    if client is not None:
        headers |= {name: value for name in convention.forwarded_headers if (value := client.get(name))}
    for name, value in host.headers.items():
        if name.startswith("anthropic-") and "anthropic-version" not in convention.headers:
            continue
        if name == "anthropic-beta" and name in headers:
            value = ",".join(dict.fromkeys(beta.strip() for beta in f"{headers[name]},{value}".split(",")))
        headers[name] = value.replace("{key}", secret)
    return headers
