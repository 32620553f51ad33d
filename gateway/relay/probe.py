"""Calls that an operator asks for: testing a provider's keys, and listing its models."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from gateway.base import inputs, tasks
from gateway.base.errors import InputError
from gateway.protocol import wire
from gateway.protocol.destination import Destination
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.relay import failover, orders, vectors
from gateway.relay.attempt import MALFORMED, Attempt
from gateway.relay.feed import Feed
from gateway.routing import describe, key_pool, mappings, providers, targets
from gateway.routing.key_pool import Candidate
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Target, Upstream
from gateway.upstreams import transport, urls

WAIT_SECONDS = 60
_MAX_PAGES = 20
_ADVICE = {
    "bad_key": "The vendor refuses this key. Check it, and that it belongs to this host.",
    "no_quota": "The account has no credit or quota left at the vendor.",
    "rate_limit": "The key works, but is rate-limited at the moment.",
    "no_model": "The vendor has no such model or path. Check the upstream model, the base URL and the format.",
    "server": "Check the base URL, the format and any proxy, or wait if the vendor is down.",
}


def test(name: str, model: str | None = None) -> list[dict[str, Any]]:
    """One small real call with each enabled key. A key that works is brought back at once."""
    table = tasks.offload(RoutingTable)
    upstream = _with_keys(table, name)
    target = _sample(table, upstream, model)
    if not target.root:
        raise InputError(f"{target.model} cannot be served: {target.why['url']}.")
    return [_test_key(Candidate(target, key, None)) for key in upstream.keys]


def list_models(name: str) -> list[str]:
    """The ids that the upstream itself lists."""
    upstream = _with_keys(tasks.offload(RoutingTable), name)
    wire_format = targets.choose_format(upstream, "", None, None)[0]
    own_root = targets.choose_root(upstream, wire_format, None)[0] or urls.root(upstream.base_url, wire_format)
    places = {own_root: wire_format}
    # A host with several formats may list its models under only one of them.
    for other in (wire_format, CHAT):
        places.setdefault(targets.choose_root(upstream, other, upstream.listed_formats.get(other))[0], other)
    places.pop("", None)
    problems: dict[str, str] = {}
    for root, wire_format in places.items():
        url = urls.join(root, "/models")
        for key in upstream.keys[: failover.MAX_ATTEMPTS]:
            try:
                if ids := _pages(upstream, root, transport.headers_for(upstream, key, wire_format, None), wire_format):
                    return ids
                problems[url] = "the list is empty"
            except UpstreamError as error:
                problems[url] = _problem(error, upstream)
                if error.kind not in ("bad_key", "no_quota", "rate_limit"):
                    break
            except (*MALFORMED, RecursionError):
                problems[url] = "its answer is not a list of models"
                break
    tried = "; ".join(f"at {url}: {problem}" for url, problem in problems.items())
    raise InputError(f"{upstream.name} did not list its models {tried}")


def import_models(name: str, ids: Sequence[str]) -> list[str]:
    """Add mappings under these upstream ids. Returns those added: not taken names, or kinds that are not served."""
    return mappings.add_listed(name, ids)


def _with_keys(table: RoutingTable, name: str) -> Upstream:
    upstream = table.upstreams[providers.find(name).id]
    if not upstream.keys:
        raise InputError(f"{upstream.name} has no enabled key.")
    return upstream


def _sample(table: RoutingTable, upstream: Upstream, model: str | None) -> Target:
    served = table.served_by(upstream)
    model = inputs.name(model, "model") if model and model.strip() else None
    for name, target in sorted(served, key=lambda found: found[1].kind != "chat"):
        if model in (None, name, target.model):
            return target
    suggestion = upstream.preset.suggestion if upstream.preset else None
    model = model or (suggestion.model if suggestion else None)
    try:
        model = model or min(list_models(upstream.name), key=lambda name: _kind(upstream, name) != "chat")
    except InputError as error:
        raise InputError(f"{error}\nTo make a call without that list, name a model with --model.") from None
    kind = _kind(upstream, model)
    if kind not in targets.KINDS:
        raise InputError(f"{model} is a model for {kind}, which the gateway does not serve. Name another with --model.")
    return table.unmapped(upstream, model, kind)


def _kind(upstream: Upstream, model: str) -> str:
    listing = targets.find_listing(upstream, model, loosely=True)
    return targets.guess_kind(listing.kind if listing else None, model)


def _test_key(candidate: Candidate) -> dict[str, Any]:
    target, began = candidate.target, time.monotonic()
    attempt = _call(candidate)
    url = describe.url_of(target)
    result = {"key": candidate.key.id, "hint": candidate.key.hint, "model": target.model, "format": target.format}
    outcome = {**result, "url": url, "ms": int((time.monotonic() - began) * 1000), "ok": attempt.complete}
    if error := attempt.error:
        advice = _ADVICE.get(error.kind, "The vendor refuses the request. Check the model's format and flags.")
        return outcome | {"problem": _problem(error, target.upstream), "advice": advice}
    key_pool.restore(candidate)
    counted = attempt.reader.reported().prompt_known
    return outcome | {"problem": None, "advice": None if counted else "It reports no usage, so charges are estimates."}


def _problem(error: UpstreamError, upstream: Upstream) -> str:
    message, status = transport.redact(error.message, upstream)[:300], f"HTTP {error.status}"
    return f"{status}: {message}" if error.status and message != status else message


def _call(candidate: Candidate) -> Attempt:
    target, kind = candidate.target, candidate.target.kind
    if kind == "chat":
        # Asked in another format than the upstream's, so that its profile shapes the whole request.
        asked_as = ANTHROPIC if target.format != ANTHROPIC else RESPONSES
        hello = [{"role": "user", "content": "Say OK."}]
        body = {"model": "test", "messages": hello, "max_tokens": 16, "input": hello, "max_output_tokens": 16}
        order = orders.generation(asked_as, body, body.copy)
    else:
        given = {"input": "OK"} if kind == "embedding" else {"query": "OK", "documents": ["OK"]}
        order = vectors.order(kind, {"model": "test", **given})
    to = Destination(format=target.format, model=target.model, issuer=target.issuer, profile=target.profile)
    prepared, wake = order.prepare(to, {}, "test"), tasks.event()
    headers = transport.headers_for(target.upstream, candidate.key, target.format, None)
    url, data = describe.url_of(target), wire.dumps(prepared.body)
    feed = Feed(partial(transport.send, target.upstream, url, headers, data, WAIT_SECONDS), wake)
    attempt = Attempt(candidate, prepared, feed, stream=False, relay=False)
    while not (attempt.complete or attempt.error):
        wake.wait(1)
        wake.clear()
        attempt.advance()
        if not attempt.complete and time.monotonic() > attempt.began + WAIT_SECONDS:
            attempt.error = attempt.error or UpstreamError("server", f"it did not answer within {WAIT_SECONDS} s")
    feed.close()
    return attempt


def _pages(upstream: Upstream, root: str, headers: dict[str, str], wire_format: str) -> list[str]:
    ids: list[str] = []
    query = ""
    for _ in range(_MAX_PAGES):
        url = urls.join(root, "/models", query)
        page = wire.loads(transport.fetch(upstream, url, headers, None, WAIT_SECONDS))
        page = {"data": page} if isinstance(page, list) else page
        entries = msgspec.convert(page["data"] if "data" in page else page["models"], list)
        names = ((entry.get("id") or entry.get("name")) if isinstance(entry, dict) else entry for entry in entries)
        ids += [name.strip().removeprefix("models/") for name in names if isinstance(name, str)]
        if wire_format == GEMINI and page.get("nextPageToken"):
            query = f"pageToken={quote(page['nextPageToken'], safe='')}"
        elif wire_format != CHAT and page.get("has_more") and page.get("last_id"):
            query = f"after_id={quote(page['last_id'], safe='')}"
        else:
            break
    return [model for model in dict.fromkeys(ids) if 0 < len(model) <= inputs.MAX_NAME and model.isprintable()]
