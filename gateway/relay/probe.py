"""Calls that an operator asks for: testing a provider's keys, and listing its models."""

import time
from collections.abc import Sequence
from typing import TypedDict

from gateway.base import inputs, tasks
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.endpoints import BY_KIND
from gateway.endpoints.base import MALFORMED
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import CHAT
from gateway.relay import attempts, failover, upstream_errors
from gateway.routing import breakers, guesses, key_pool, kinds, providers, targets
from gateway.routing.catalog import facts
from gateway.routing.key_pool import Candidate
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Key, Target, Upstream
from gateway.upstreams import model_list, urls
from gateway.upstreams.adapter import UpstreamCall

WAIT_SECONDS = 60
_ADVICE = {
    "bad_key": Message("The vendor refuses this key. Check it, and that it belongs to this host.", code="test_bad_key"),
    "no_quota": Message("The account has no credit or quota left at the vendor.", code="test_no_quota"),
    "rate_limit": Message("The key works, but is rate-limited at the moment.", code="test_rate_limit"),
    "no_model": Message(
        "The vendor has no such model or path. Check the upstream model, the base URL and the format.",
        code="test_no_model",
    ),
    "server": Message(
        "Check the base URL, the format and any proxy, or wait if the vendor is down.", code="test_server"
    ),
}
_REFUSED = Message("The vendor refuses the request. Check the model's format and flags.", code="test_refused")
_NO_USAGE = Message("It reports no usage, so charges are estimates.", code="test_no_usage")


class KeyTest(TypedDict):
    key: int
    hint: str
    model: str  # blank if the key was refused even the list of models
    format: str
    url: str
    ms: int
    ok: bool
    problem: str | None
    advice: str | None


class NotListedError(InputError):
    """The upstream gave no list of its models. `refusals` has each refused key's result and kind of failure."""

    refusals: dict[int, tuple[KeyTest, str]]


def test(name: str, model: str | None = None) -> list[KeyTest]:
    """Make one small real call with each enabled key. A key that works ends its cooldown and closes the breaker."""
    table = tasks.offload(RoutingTable)
    upstream = _with_keys(table, name)
    try:
        target = _sample(table, upstream, model)
    except NotListedError as error:
        if len(error.refusals) == len(upstream.keys):
            return [_noted(result, kind) for result, kind in error.refusals.values()]
        raise InputError(
            "{why}. To make a call without that list, name a model.",
            code="no_model_to_test",
            hint="Give it as --model.",
            why=error.message,
        ) from None
    if not target.root:
        raise InputError(
            "{model} cannot be served: {why}.", code="no_endpoint", model=target.model, why=target.why["url"]
        )
    return [_test_key(Candidate(target, key, None)) for key in upstream.keys]


def list_models(name: str) -> list[str]:
    """The ids that the upstream itself lists, or the catalog's for a cloud that has no list."""
    upstream = _with_keys(tasks.offload(RoutingTable), name)
    return _list(upstream, upstream.keys[: failover.MAX_ATTEMPTS])


def _list(upstream: Upstream, keys: Sequence[Key]) -> list[str]:
    if (cloud := upstream.cloud_adapter) and not cloud.lists_models:
        if not upstream.listings:
            raise InputError(
                "This cloud does not list its models, and there is no catalog yet. Add them by name.",
                code="cloud_has_no_list",
            )
        return sorted(upstream.listings)
    wire_format = targets.choose_format(upstream, "", None, None)[0]
    own_root = targets.choose_root(upstream, wire_format, None)[0] or urls.root(upstream.base_url, wire_format)
    places = {own_root: wire_format}
    # A host with several formats may list its models under only one of them.
    for other in (wire_format, CHAT):
        places.setdefault(targets.choose_root(upstream, other, upstream.listed_formats.get(other))[0], other)
    places.pop("", None)
    problems: dict[str, str] = {}
    refusals: dict[int, tuple[KeyTest, str]] = {}
    for root, wire_format in places.items():
        call = UpstreamCall(operation=model_list.OPERATION, format=wire_format, root=root)
        url = upstream.adapter.url(call)
        for key in keys:
            began = time.monotonic()
            try:
                if ids := model_list.fetch(upstream.adapter, upstream, key.secret, call, WAIT_SECONDS):
                    return ids
                problems[url] = "the list is empty"
                break
            except UpstreamError as error:
                problems[url] = _problem(error, upstream)
                if error.kind not in ("bad_key", "no_quota", "rate_limit"):
                    break
                refusals.setdefault(key.id, (_result(upstream, key, "", wire_format, url, began, error), error.kind))
            except (*MALFORMED, RecursionError):
                problems[url] = "its answer is not a list of models"
                break
    tried = "; ".join(f"at {url}: {problem}" for url, problem in problems.items())
    failure = NotListedError(
        "{provider} did not list its models {tried}", code="models_not_listed", provider=upstream.name, tried=tried
    )
    failure.refusals = refusals
    raise failure


def _with_keys(table: RoutingTable, name: str) -> Upstream:
    upstream = table.upstreams[providers.find(name).id]
    if not upstream.keys:
        raise InputError("{provider} has no enabled key.", code="no_enabled_key", provider=upstream.name)
    return upstream


def _sample(table: RoutingTable, upstream: Upstream, model: str | None) -> Target:
    served = table.served_by(upstream)
    model = inputs.name(model, "model") if model and model.strip() else None
    suggestion = upstream.preset.suggestion if upstream.preset else None
    if suggestion and not any(target.kind == "chat" for _, target in served):
        model = model or suggestion.model
    best_first = sorted(served, key=lambda found: (found[1].kind != "chat", not table.mappings[found[0]]["enabled"]))
    for name, target in best_first:
        if model in (None, name, target.model):
            return target
    model = model or min(_list(upstream, upstream.keys), key=lambda name: _kind(upstream, name) != "chat")
    kind = _kind(upstream, model)
    if kind not in kinds.KINDS:
        raise InputError(
            "{model} is a model for {kind}, which the gateway does not serve.",
            code="test_kind_not_served",
            hint="Name another with --model.",
            model=model,
            kind=kind,
        )
    return table.unmapped(upstream, model, kind)


def _kind(upstream: Upstream, model: str) -> str:
    listing = facts.known(upstream, model, loosely=True)
    return kinds.guess_kind(listing.kind if listing else None, model)


def _test_key(candidate: Candidate) -> KeyTest:
    target = candidate.target
    attempt = attempts.run_once(BY_KIND[target.kind].sample(target.format), candidate, WAIT_SECONDS)
    if attempt.error and target.fallback and guesses.lacks_route(attempt.error):
        return _test_key(key_pool.in_fallback_format(candidate))
    error = attempt.error
    result = _result(target.upstream, candidate.key, target.model, target.format, target.url(), attempt.began, error)
    if error:
        return _noted(result, error.kind)
    key_pool.end_cooldown(candidate)
    breakers.close(target)
    key_pool.worked(candidate)
    return {**result, "ok": attempt.complete, "advice": _NO_USAGE if attempt.reader.measure().estimated else None}


def _result(
    upstream: Upstream, key: Key, model: str, wire_format: str, url: str, began: float, error: UpstreamError | None
) -> KeyTest:
    return KeyTest(
        key=key.id,
        hint=key.hint,
        model=model,
        format=wire_format,
        url=url,
        ms=int((time.monotonic() - began) * 1000),
        ok=error is None,
        problem=_problem(error, upstream) if error else None,
        advice=_ADVICE.get(error.kind, _REFUSED) if error else None,
    )


def _noted(failed: KeyTest, kind: str) -> KeyTest:
    if kind != "rate_limit":
        key_pool.note_failed_test(failed["key"], kind, failed["problem"] or "")
    return failed


def _problem(error: UpstreamError, upstream: Upstream) -> str:
    upstream_errors.redact(error, upstream)
    message, status = error.message[:300], f"HTTP {error.status}"
    return f"{status}: {message}" if error.status and message != status else message
