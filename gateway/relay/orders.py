"""What a client has asked for, in the one shape that an exchange serves."""

from collections.abc import Callable

from msgspec import Struct

from gateway.protocol import translate, usage
from gateway.protocol.codec import Memory, Writer
from gateway.protocol.destination import Destination
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import Reply, Request
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json


class Order(Struct, frozen=True, kw_only=True):
    request: Request
    estimate: Estimate
    prepare: Callable[[Destination, Memory, str], PreparedRequest]
    writer: Callable[[Reply], Writer]
    kind: str = "chat"
    as_array: bool = False
    # The writer makes something else of the answer, so it sees only a complete one, which is charged either way.
    digests: bool = False


def generation(wire_format: str, body: Json, reload: Callable[[], Json], *, as_array: bool = False) -> Order:
    """`reload` gives the body afresh, for a later attempt, since a relay changes it in place."""
    request = translate.parse(wire_format, body)
    unused = [body]

    def prepare(to: Destination, memory: Memory, salt: str) -> PreparedRequest:
        own = {} if not translate.is_passthrough(request, to.format) else unused.pop() if unused else reload()
        return translate.prepare(request, own, to, memory, salt)

    writer = translate.CODECS[wire_format].writer
    estimate = usage.estimate_prompt(request)
    return Order(request=request, estimate=estimate, prepare=prepare, writer=writer, as_array=as_array)
