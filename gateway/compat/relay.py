"""The request pipeline's functions and classes, with the arguments that they were released with."""

from collections.abc import Mapping
from typing import Any

from gateway.compat.keywords import with_old_keywords
from gateway.protocol.failures import UpstreamError
from gateway.routing import key_pool
from gateway.routing.targets import Key, Upstream
from gateway.upstreams import direct
from gateway.upstreams.adapter import COUNT_TOKENS, GENERATE, UpstreamCall

rest = with_old_keywords(key_pool.Cooldown, firm="from_retry_after")
candidate = with_old_keywords(key_pool.Candidate, rest="cooldown")
covers = with_old_keywords(key_pool.applies_to, rest="cooldown")


def set_aside(candidate: key_pool.Candidate, error: UpstreamError, seconds: float = 0) -> key_pool.Cooldown | None:
    return key_pool.start_cooldown(candidate, error)


def generation_url(base: str, wire_format: str, model: str, *, stream: bool = False) -> str:
    call = UpstreamCall(operation=GENERATE, format=wire_format, root=base, model=model, stream=stream)
    return direct.Direct().url(call)


def counting_url(base: str, wire_format: str, model: str) -> str:
    return direct.Direct().url(UpstreamCall(operation=COUNT_TOKENS, format=wire_format, root=base, model=model))


def headers_for(upstream: Upstream, key: Key, wire_format: str, client: Mapping[str, str] | None) -> dict[str, Any]:
    return direct.headers_for(upstream, key.secret, wire_format, client)
