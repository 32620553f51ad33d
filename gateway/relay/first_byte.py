"""How long to wait for the first byte of an upstream's reply before trying the next target."""

import math

from gateway.endpoints.base import ProxyRequest
from gateway.protocol.types import ANTHROPIC, RESPONSES
from gateway.routing.targets import IDLE_SECONDS, Target

QUICK_SECONDS = 60
THINKING_SECONDS = 240
# Slow rates, so that a healthy host on a bad day is still in time.
_READ_A_SECOND, _WRITTEN_A_SECOND = 1000, 20
_LONG_REPLY = 4096  # tokens; output limits are mostly far above what is written
_OPENS_BEFORE_THINKING = (ANTHROPIC, RESPONSES)


def limit(request: ProxyRequest, target: Target, has_fallback: bool) -> float:
    """The seconds to wait. With nowhere else to go, only the operator's own limit cuts a call short."""
    if own := target.upstream.first_byte_timeout:
        return own
    if not has_fallback or target.upstream.timeouts[1] > IDLE_SECONDS:  # the operator expects long silences
        return math.inf
    reading = request.estimate.prompt / _READ_A_SECOND
    if target.kind != "chat":
        return reading + (QUICK_SECONDS if target.kind in ("embedding", "rerank", "moderation") else THINKING_SECONDS)
    may_think = target.profile.thinking != ()  # None is a model of which nothing is known
    thinks_first = may_think and not (request.stream and target.format in _OPENS_BEFORE_THINKING)
    writing = 0 if request.stream else min(request.output_limit(target) or _LONG_REPLY, _LONG_REPLY) / _WRITTEN_A_SECOND
    return reading + (THINKING_SECONDS if thinks_first else QUICK_SECONDS) + writing
