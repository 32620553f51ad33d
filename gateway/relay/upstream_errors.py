"""What a customer is told of an upstream's error. It never names the provider or quotes the operator's trouble."""

import re
from urllib.parse import urlsplit

from gateway.base.messages import Message
from gateway.protocol.errors import OVERFLOW, OVERLOADED, GatewayError, unavailable
from gateway.protocol.failures import UpstreamError
from gateway.routing import key_pool
from gateway.routing.targets import Upstream
from gateway.upstreams import transport

_LINK = re.compile(r"https?://[^\s'\"`<>]*[\w/]", re.ASCII)
_FILE = re.compile(r"//.+/.+\.(?!html?\b)\w{3,4}(\?|$)")
_ACCOUNT_OR_ADDRESS = r"(org|proj)[-_](?=[a-z]*\d)\w{8,}|projects/[\w-]+|arn:aws[^\s'\"`]+|\d+(\.\d+){3}(:\d+)?"


def redact(error: UpstreamError, upstream: Upstream) -> None:
    """Take a provider's secrets out of its error, and its name and addresses out of what customers see of that."""
    secrets = [key.secret for key in upstream.keys]

    def public(text: str) -> str:
        return _anonymous(transport.redact(text, upstream, secrets), error, upstream)

    error.message = transport.redact(error.message, upstream, secrets)
    error.public_message = error.message if isinstance(error.message, Message) else public(error.message)
    error.code, error.param = error.code and public(error.code), error.param and public(error.param)


def for_client(error: UpstreamError, model: str) -> GatewayError:
    said = error.public_message
    match error.kind:
        case "bad_request" | "stale_state":
            return GatewayError(400, said, code=error.code, param=error.param)
        case "overflow":
            return GatewayError(400, said, code=OVERFLOW, param=error.param)
        case "too_large":
            text = Message("The request is too large for the provider of {model}.", code="too_large", model=model)
            return GatewayError(413, text)
        case "rate_limit":
            return rate_limited(model, error.retry_after or key_pool.COOLDOWNS["rate_limit"][0])
        case "no_model" | "declined" if error.kind == "no_model" or error.status == 404:
            text = Message(
                "The provider of {model} does not know it: {why}", code="unknown_upstream", model=model, why=said
            )
            return GatewayError(404, text, code="model_not_found", param="model")
        case "server":
            busy = error.status == 529 or "overloaded" in said.lower()
            text = Message("The provider of {model} failed: {why}", code="provider_failed", model=model, why=said)
            return unavailable(text, code=OVERLOADED if busy else None, retry_after=error.retry_after)
    return no_provider(model)


def rate_limited(model: str, wait: float) -> GatewayError:
    text = Message("The provider of {model} has reached its rate limit.", code="provider_rate_limited", model=model)
    return GatewayError(429, text, retry_after=wait)


def no_provider(model: str) -> GatewayError:
    return unavailable(
        Message(
            "No provider can serve {model} at the moment. The gateway's operator can see why.",
            code="no_key",
            model=model,
        )
    )


def _anonymous(text: str, error: UpstreamError, upstream: Upstream) -> str:
    """A vendor's words without what would tell who it is. A link to the customer's own file stays."""
    preset = upstream.preset
    urls = [upstream.base_url, *upstream.urls.values(), upstream.proxy or "", preset.url if preset else ""]
    hosts = {host for url in urls if (host := urlsplit(url).hostname)}
    domains = {".".join(host.split(".")[-2:]) if host[-1].isalpha() else host for host in hosts}
    # A shorter name would match ordinary words. One that is part of a model's name, as in deepseek-v4, stays.
    names = [name for name in (upstream.name, upstream.vendor or "") if len(name) > 2]
    patterns = [rf"[\w.-]*{re.escape(domain)}(:\d+)?" for domain in domains] + list(map(re.escape, names))
    own = re.compile(rf"(?<![\w-])({'|'.join(patterns)}|{_ACCOUNT_OR_ADDRESS})(?!\w|[-/]\w*[-\d])", re.I | re.ASCII)

    def link(found: re.Match[str]) -> str:
        is_customers = _FILE.search(found[0]) or (error.report and error.report.request_has(found[0]))
        return found[0] if is_customers and not any(domain in found[0].lower() for domain in domains) else "[link]"

    return own.sub("[provider]", _LINK.sub(link, text))
