"""Answering a token count, for free: the vendor's own where it speaks the caller's format, or else an estimate."""

from collections.abc import Mapping

from gateway.accounts.keys import Caller
from gateway.base.quota import MinuteQuota
from gateway.endpoints.base import ProxyRequest
from gateway.protocol.types import Usage
from gateway.relay import admission, attempts
from gateway.routing import key_pool
from gateway.store import local

WAIT_SECONDS = 10
VENDOR_COUNTS = 60  # a minute, for each account in each worker


class _VendorCounts(MinuteQuota):
    """The counts that this worker has asked of vendors, whose own limits all customers share."""


def count(caller: Caller, request: ProxyRequest, client_format: str, headers: Mapping[str, str]) -> bytes:
    """The reply's body. Many hosts that speak a format cannot count, so a failure is no mark against the key."""
    caller, route = admission.find_route(caller, request)
    admission.check_allowed(caller, request, route)
    usable = [target for target in route.targets if target.upstream.active and target.root]
    found = key_pool.candidates(usable, key_pool.cooldowns(caller.health_version), str(caller.user_id))
    ready = next((candidate for candidate in found if candidate.cooldown is None), None)
    reader, counted = None, Usage(input=request.estimate.prompt)
    if ready and ready.target.format == client_format and _may_ask_vendor(caller):
        attempt = attempts.run_once(request, ready, WAIT_SECONDS, headers)
        if attempt.complete:
            reader, counted = attempt.reader, attempt.reader.measure().shown
    return request.writer("", 0).finish(reader, counted)


def _may_ask_vendor(caller: Caller) -> bool:
    quota = local.instance(_VendorCounts)
    rated = [scope for scope in reversed(admission.scopes_of(caller)) if scope.limits.requests_per_minute]
    within_limits = all(quota.take((scope.kind, scope.id), scope.limits.requests_per_minute or 0) for scope in rated)
    return within_limits and quota.take(caller.user_id, VENDOR_COUNTS)
