"""Choosing between translation and a passthrough, where a host takes the client's format as well as its usual one."""

from gateway.protocol import fit, translate
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Request


def prefers_passthrough(request: Request, usual: Destination, own: Destination) -> bool:
    """Whether the client's `own` format keeps something that translation would drop or refuse, and loses no more."""
    if not translate.is_passthrough(request, own.format) or (passed := _lost(request, own)) is None:
        return False
    translated = _lost(request, usual)
    return translated is None or passed < translated


def _lost(request: Request, to: Destination) -> set[str] | None:
    """The fields that would not reach the upstream, or None if the request would be refused."""
    passthrough = translate.is_passthrough(request, to.format)
    dropped: Dropped = {} if passthrough else dict.fromkeys(request.dropped)
    try:
        if not passthrough:
            translate.refuse_untranslatable(request, to)
        fit.fit_request(request, to, translate.CODECS[to.format], dropped, passthrough=passthrough)
    except GatewayError:
        return None
    return set(dropped)
