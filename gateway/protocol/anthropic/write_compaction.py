"""Writes a Messages reply that may begin with a compaction that the gateway made."""

from collections.abc import Callable, Sequence

from gateway.protocol.anthropic.write import MessagesWriter, usage_field
from gateway.protocol.types import Block, Citation, End, Event, Finish, Reply, Usage
from gateway.protocol.wire import Json


class CompactingWriter(MessagesWriter):
    """As at Anthropic, the totals are the answer's, and `usage.iterations` lists both calls."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._compaction: Json | None = None
        self._compaction_is_due = False
        self._iterations: list[Json] = []
        self._compact: Callable[[Sequence[Block], Finish], Json] | None = None
        self._summary: list[Block] = []

    def lead_with(self, compaction: Json, used: Usage) -> None:
        """Put a compaction block before the answer."""
        self._compaction, self._compaction_is_due = compaction, True
        self._iterations = [{"type": "compaction", **usage_field(used)}]

    def pause_with(self, compact: Callable[[Sequence[Block], Finish], Json]) -> None:
        """The model's reply is a summary. Answer with nothing but the block that `compact` makes of it."""
        self._compact = compact

    def write(self, event: Event) -> bytes:
        if self._compact is None:
            return super().write(event)
        self._summary += [event.block] if isinstance(event, End) else []
        return b""

    def finish(self, finish: Finish) -> bytes:
        finish = self._ended(self._summary, finish)
        if self._compaction:
            self._ending["usage"] = (self._ending.get("usage") or {}) | {"iterations": self._iterations}
        return super().finish(finish)

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        finish = self._ended(blocks, finish)
        return self._led(super().whole((), (), finish) if self._compact else super().whole(blocks, citations, finish))

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        return self._led(super().pass_whole(body, self._ended((), finish)))

    def _ended(self, blocks: Sequence[Block], finish: Finish) -> Finish:
        if self._compact:
            self.lead_with(self._compact(blocks, finish), finish.usage)
            return Finish("stop", Usage())
        self._iterations.append({"type": "message", **usage_field(finish.usage)})
        return finish

    def _led(self, message: Json) -> Json:
        if self._compaction:
            message["content"] = [self._compaction, *(message.get("content") or ())]
            message["usage"]["iterations"] = self._iterations
        return message

    def _stop_fields(self, finish: Finish) -> Json:
        return {"stop_reason": "compaction", "stop_sequence": None} if self._compact else super()._stop_fields(finish)

    def _begin(self, original: Json | None = None) -> bytes:
        frames = super()._begin(original)
        if self._compaction_is_due and self._compaction:
            self._compaction_is_due = False
            frames += self._start({"type": "compaction", "content": None, "encrypted_content": None})
            frames += self._delta(self._compaction | {"type": "compaction_delta"}) + self._stop()
        return frames
