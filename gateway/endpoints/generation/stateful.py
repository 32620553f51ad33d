"""A generation to which the gateway adds state of its own: a stored response, or a summary of the conversation."""

from collections.abc import Callable

from msgspec.structs import replace

from gateway.conversations.turns import Turn
from gateway.endpoints.base import Measured
from gateway.endpoints.generation.request import Generation
from gateway.protocol import fit, translate
from gateway.protocol.codec import Memory, Writer
from gateway.protocol.destination import Destination
from gateway.protocol.responses.write_state import StatefulWriter
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import RESPONSES, Reply
from gateway.protocol.wire import Json

MAX_SUMMARY_TOKENS = 32_768  # thinking included


class StatefulGeneration(Generation):
    """A generation whose reply may be stored, or may begin with a compaction.

    With `buffer_reply` set, its last message is the gateway's own request for a summary.
    """

    def __init__(
        self, wire_format: str, user_id: int, body: Json, reload: Callable[[], Json], turn: Turn | None = None
    ) -> None:
        super().__init__(wire_format, user_id, body, reload)
        self._turn = turn
        self._fields = turn.fields if turn else {"store": False}
        self._stored: StatefulWriter | None = None
        self.retained = turn.retained if turn else 0

    def drop_retained(self) -> None:
        self._turn = None

    def to_save(self, measured: Measured) -> list[Callable[[], None]]:
        turn, writer = self._turn, self._stored
        if turn and turn.stores and writer and writer.final:
            return [turn.to_save(writer.final, compacted=writer.compaction is not None)]
        return []

    def _prepare(self, body: Json, to: Destination, memory: Memory, request_id: str) -> PreparedRequest:
        if self.buffer_reply:
            limit = to.credit_limit or fit.wanted_limit(self.request, to.profile, translate.CODECS[to.format])
            bounded = replace(to, credit_limit=min(limit, MAX_SUMMARY_TOKENS))
            prepared = translate.prepare(self.request, body, bounded, memory, request_id, aside=True)
        else:
            prepared = super()._prepare(body, to, memory, request_id)
        if self._turn and self._turn.not_stored:
            prepared.dropped["store"] = None
        elif self._turn and self._turn.stores:
            prepared.dropped.pop("metadata", None)  # it is kept with the response
        return prepared

    def _format_writer(self, reply: Reply) -> Writer:
        assert self.request.format == RESPONSES
        self._stored = StatefulWriter(reply, self._fields)
        return self._stored
