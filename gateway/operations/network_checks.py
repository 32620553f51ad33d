"""The checks of `gateway doctor` that cross the network. None of them spends money."""

import re
import time
from collections.abc import Callable
from functools import partial

import requests
import urllib3

from gateway.api import health
from gateway.base import outbound
from gateway.billing.payments import processors
from gateway.operations.check_results import CheckResult, fail, ok, warn
from gateway.protocol.failures import UpstreamError
from gateway.routing import targets
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Upstream
from gateway.settings import Settings
from gateway.upstreams import model_list, transport, urls
from gateway.upstreams.adapter import UpstreamCall

SECONDS = 15
# A front may let other programs through and refuse the official SDKs, which it takes for AI crawlers.
SDK_AGENTS = ("OpenAI/Python 3.0.0", "Anthropic/Python 2.0.0", "google-genai-sdk/2.0.0 gl-python/3.12.0")
_AI_BOTS = 'Turn off Cloudflare\'s "Block AI bots", and any firewall rule on user agents (docs/deployment.md).'
_TUNNEL = (
    "See `journalctl -u gateway-cloudflared`. It needs outbound port 7844: try --protocol http2 if UDP is blocked, "
    "and move to another region if TCP is too (docs/deployment.md)."
)


def checks(chosen: Settings, table: RoutingTable) -> list[Callable[[], CheckResult]]:
    """The checks to run. All that they need from the database is read here, so that they can run on threads."""
    found: list[Callable[[], CheckResult]] = [
        partial(provider, upstream) for upstream in table.upstreams.values() if upstream.enabled
    ]
    is_public = chosen.public_url != chosen.local_url
    if not chosen.bind.startswith("unix:"):
        found.append(partial(server, chosen.local_url, fail if is_public else warn))
    if chosen.cloudflared_url:
        found.append(partial(cloudflared, chosen.cloudflared_url))
    if is_public:
        found.append(partial(public_url, chosen.public_url, health.probe_token()))
    return found + [partial(callback, processor) for processor in processors.configured()]


def provider(upstream: Upstream) -> CheckResult:
    """Asks for the model list. Any answer shows that the host can be reached, even one that has no such list."""
    check, advice = f"provider {upstream.name}", f"`gateway provider test {upstream.name}` makes a real call."
    if not upstream.keys:
        return warn(check, "It has no enabled key.", "Add or enable one, or disable the provider.")
    wire_format = targets.choose_format(upstream, "", None, None)[0]
    root = targets.choose_root(upstream, wire_format, None)[0] or urls.root(upstream.base_url, wire_format)
    call = UpstreamCall(operation=model_list.OPERATION, format=wire_format, root=root)
    request = upstream.adapter.assemble(upstream, upstream.keys[0].secret, call)
    try:
        upstream.adapter.send(upstream, upstream.keys[0].secret, request, SECONDS).close()
    except UpstreamError as error:
        said = transport.redact(error.message, upstream, [key.secret for key in upstream.keys])[:200]
        if not error.status or error.status < 400:
            advice = "Check its base URL. If this region cannot reach it, give it a --proxy."
            return fail(check, f"It cannot be reached: {said}.", advice)
        if error.kind == "bad_key" or error.status in (401, 403):
            return fail(check, f"It refuses the first key, or this region ({error.status}): {said}", advice)
        if error.status >= 500:
            return warn(check, f"It answers with status {error.status}.", advice)
    return ok(check, "It can be reached.")


def server(url: str, if_down: Callable[..., CheckResult]) -> CheckResult:
    try:
        outbound.call("GET", f"{url}/readyz", proxies={"http": ""})
    except outbound.UnreachableError as error:
        advice = "Start it with `systemctl start gateway` or `gateway serve`. `journalctl -u gateway` has its log."
        return if_down("server", f"{url} is not ready: {error}.", advice)
    return ok("server", f"{url} is ready.")


def cloudflared(url: str) -> CheckResult:
    try:
        reply = requests.get(url.removesuffix("/ready") + "/ready", timeout=SECONDS, proxies={"http": ""})
    except OSError:
        advice = "Put the tunnel's token in cloudflared.token, then run `systemctl start gateway-cloudflared`."
        return fail("cloudflared", f"Nothing answers at {url}.", advice)
    if not reply.ok:
        return fail("cloudflared", "It is running, but has no connection to Cloudflare.", _TUNNEL)
    return ok("cloudflared", "It is connected to Cloudflare.")


def public_url(url: str, token: str) -> CheckResult:
    check, headers = "public URL", {health.PROBE_HEADER: token, "User-Agent": SDK_AGENTS[0]}
    try:
        with requests.get(
            f"{url}/readyz/probe", headers=headers, stream=True, timeout=SECONDS, allow_redirects=False
        ) as reply:
            first = b""
            while len(first) < len(health.PROBE_BEGUN) and (more := reply.raw.read1(65_536, True)):
                first += more
            # A buffer lets go of the pause's two sides together, though perhaps as two chunks.
            if first == health.PROBE_BEGUN and reply.elapsed.total_seconds() >= health.PROBE_SECONDS:
                first += _what_follows_at_once(reply)
        refused = [agent for agent in SDK_AGENTS[1:] if first == health.PROBE_BEGUN and _is_forbidden(url, agent)]
    except requests.exceptions.SSLError:
        return fail(check, f"The certificate of {url} is refused.", "Check that it is valid and names this host.")
    except (OSError, urllib3.exceptions.HTTPError):
        return fail(check, f"{url} does not answer.", "Check GATEWAY_PUBLIC_URL, and the host's DNS record.")
    if refused:
        return fail(check, *_agent_refused(refused[0]))
    if first == health.PROBE_BEGUN:
        return ok(check, f"{url} reaches this gateway, and streams arrive as they are sent.")
    return fail(check, *_diagnosis(reply, first))


def _is_forbidden(url: str, agent: str) -> bool:
    reply = requests.get(f"{url}/healthz", headers={"User-Agent": agent}, timeout=SECONDS, allow_redirects=False)
    return reply.status_code == 403


def _agent_refused(agent: str) -> tuple[str, str]:
    return f"Something in front of the gateway answers 403 to an official SDK's user agent ({agent}).", _AI_BOTS


def _what_follows_at_once(reply: requests.Response) -> bytes:
    began = time.monotonic()
    rest = reply.raw.read1(65_536, True)
    return rest if time.monotonic() - began < health.PROBE_SECONDS / 10 else b""


def _diagnosis(reply: requests.Response, body: bytes) -> tuple[str, str]:
    status = reply.status_code
    if body.startswith(health.PROBE_BEGUN):
        advice = "Turn off response buffering and compression there. In nginx, do not ignore X-Accel-Buffering."
        return "A proxy holds streams back until they end.", advice
    if status == 530 or (status >= 500 and re.search(rb"\b1033\b", body)):
        return "Cloudflare error 1033: no cloudflared is connected to the tunnel.", _TUNNEL
    if status == 524:
        advice = "See whether the gateway is overloaded, and whether the tunnel leads to GATEWAY_PROXY_BIND."
        return "Cloudflare error 524: the gateway did not answer in time.", advice
    if status in (502, 504, 521, 522):
        return f"The proxy cannot reach the gateway ({status}).", "Start it, and point the proxy at GATEWAY_PROXY_BIND."
    if reply.headers.get("cf-mitigated"):
        return "Cloudflare answers with a challenge, which no API client can pass.", "Turn off Bot Fight Mode."
    if status == 403:
        return _agent_refused(SDK_AGENTS[0])
    if reply.is_redirect:
        return f"It redirects ({status}).", "Set GATEWAY_PUBLIC_URL to the final address, with no login in front."
    advice = "Check GATEWAY_PUBLIC_URL and the DNS record, and that no other machine still runs this tunnel."
    return f"Something other than this gateway answers ({status}).", advice


def callback(processor: processors.Processor) -> CheckResult:
    check = f"{processor.name} callback"
    if why := processors.probe(processor.callback_url):
        advice = (
            "See `journalctl -u gateway-ssh-tunnel`, and nginx on the relay."
            if processor.callback_origin
            else "Put the public URL right. If the processor cannot reach it, use a relay (docs/deployment.md)."
        )
        return fail(check, f"A notice to {processor.callback_url} would be lost: {why}.", advice)
    if processor.name == processors.STRIPE and not processor.webhook_secret:
        advice = "Run `gateway payment set stripe --webhook-secret -`."
        return warn(check, "It has no webhook secret, so every notice is refused.", advice)
    if processor.name == processors.EPAY and not processor.confirm:
        return warn(check, "Anyone with the key can forge a notice.", "Run `gateway payment set epay --confirm`.")
    if processor.name == processors.STRIPE and processor.merchant == "test":
        return warn(
            check, "With its test key, test cards buy real credit.", "Run `gateway payment set stripe --key -`."
        )
    if not processors.is_public(processor.callback_url):
        detail = f"{processor.callback_url} reaches this gateway from here, but it is not a public address."
        return warn(check, detail, "Set GATEWAY_PUBLIC_URL, or the processor's --callback-origin, to a public one.")
    return ok(check, f"{processor.callback_url} reaches this gateway.")
