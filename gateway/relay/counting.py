"""Token counts, which cost nothing: the vendor's own where it speaks the caller's format, else an estimate."""

from collections.abc import Mapping

from gateway.accounts.keys import Caller
from gateway.billing import limits
from gateway.protocol import translate, usage, wire
from gateway.protocol.destination import Destination
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import ANTHROPIC, GEMINI, RESPONSES, Request
from gateway.protocol.wire import Json
from gateway.relay.bill import scopes_of
from gateway.relay.memos import Memos
from gateway.routing import key_pool, table
from gateway.routing.key_pool import Candidate
from gateway.upstreams import transport, urls

WAIT_SECONDS = 10
_FIELDS = {ANTHROPIC: "input_tokens", RESPONSES: "input_tokens", GEMINI: "totalTokens"}


def count(caller: Caller, wire_format: str, body: Json, headers: Mapping[str, str]) -> Json:
    request = translate.parse(wire_format, body)
    route = table.current(caller.config_version).route(request.model)
    limits.check_model(scopes_of(caller), request.model, route.name)
    usable = [target for target in route.targets if target.upstream.active and target.root]
    found = key_pool.candidates(usable, key_pool.rests(caller.health_version), str(caller.user_id))
    ready = next((candidate for candidate in found if candidate.rest is None), None)
    tokens = _ask(caller, ready, request, body, headers) if ready and ready.target.format == wire_format else None
    answer = {_FIELDS[wire_format]: tokens or usage.estimate_prompt(request).prompt}
    return {"object": "response.input_tokens", **answer} if wire_format == RESPONSES else answer


def _ask(caller: Caller, candidate: Candidate, request: Request, body: Json, headers: Mapping[str, str]) -> int | None:
    """None if the upstream cannot count, as many that speak a format cannot. That is no mark against its key."""
    target, given = candidate.target, set(body)
    to = Destination(format=target.format, model=target.model, issuer=target.issuer, profile=target.profile)
    patched = translate.prepare(request, body, to, Memos(caller.user_id, request, None).recall(to.format), "").body
    # A counting route refuses the fields that are added for generation.
    asked = {name: value for name, value in patched.items() if name in given}
    if target.format == GEMINI and asked.keys() != {"contents"}:
        asked = {"generateContentRequest": {"model": f"models/{target.model.removeprefix('models/')}", **asked}}
    url = urls.counting(target.root, target.format, target.model)
    sent = transport.headers_for(target.upstream, candidate.key, target.format, headers)
    try:
        reply = wire.loads(transport.fetch(target.upstream, url, sent, wire.dumps(asked), WAIT_SECONDS))
    except (UpstreamError, ValueError):
        return None
    return usage.count(reply.get(_FIELDS[target.format])) if isinstance(reply, dict) else None
