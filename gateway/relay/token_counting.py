"""Answering a token count, for free: the vendor's own where it speaks the caller's format, or else an estimate."""

from collections.abc import Mapping

from gateway.accounts.keys import Caller
from gateway.endpoints.base import ProxyRequest
from gateway.protocol.types import Usage
from gateway.relay import admission, attempts
from gateway.routing import key_pool

WAIT_SECONDS = 10


def count(caller: Caller, request: ProxyRequest, client_format: str, headers: Mapping[str, str]) -> bytes:
    """The reply's body. Many hosts that speak a format cannot count, so a failure is no mark against the key."""
    route = admission.find_route(caller, request)
    admission.check_allowed(caller, request, route)
    usable = [target for target in route.targets if target.upstream.active and target.root]
    found = key_pool.candidates(usable, key_pool.cooldowns(caller.health_version), str(caller.user_id))
    ready = next((candidate for candidate in found if candidate.cooldown is None), None)
    reader, counted = None, Usage(input=request.estimate.prompt)
    if ready and ready.target.format == client_format:
        attempt = attempts.run_once(request, ready, WAIT_SECONDS, headers)
        if attempt.complete:
            reader, counted = attempt.reader, attempt.reader.measure().shown
    return request.writer("", 0).finish(reader, counted)
