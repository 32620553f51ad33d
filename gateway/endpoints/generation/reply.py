"""A generated reply on its way from the upstream's codec to the client's."""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.base.messages import Message
from gateway.endpoints.base import MALFORMED, Measured, ReplyReader, ReplyWriter
from gateway.endpoints.generation.cache_evidence import CacheEvidence
from gateway.endpoints.generation.reasoning_store import ReasoningStore
from gateway.protocol import events, rewriting, sse, usage, wire
from gateway.protocol.codec import Dropped, Reader, Writer
from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.protocol.rewriting import Rewriter
from gateway.protocol.types import Block, End, Event, Finish, Reasoning, Unknown, Usage
from gateway.protocol.usage import Estimate, Reported
from gateway.protocol.wire import Json
from gateway.store.memos import Memo
from gateway.upstreams.framing import Framing

_EMPTY = Message("its answer was empty, and it reported no usage", code="empty_answer")
_KEEP_ALIVES = (b"", b"ping", b"keep-alive", b"null")


class GenerationReader(ReplyReader):
    """Turns an upstream's bytes into neutral events and, for a passthrough, keeps the upstream's own payloads too."""

    def __init__(
        self,
        codec: Reader,
        dropped: Dropped,
        estimate: Estimate,
        reasoning: ReasoningStore,
        cache: CacheEvidence,
        framing: Framing,
        *,
        stream: bool,
        passthrough: bool,
        rewriters: Sequence[Rewriter] = (),
    ) -> None:
        self.codec = codec
        # It ends if the upstream streams and the client does not, or the reverse.
        self.passthrough = passthrough and not rewriters
        self._rewriters = rewriters
        self._rewritten: list[Block] = []
        self.events: list[Event] = []
        self.payloads: list[Json] = []
        self._last_reported: Reported | None = None  # kept until more is read, since reconciling it takes a while
        self._has_output = False  # something other than a bare signature has come
        self._dropped, self._estimate, self._reasoning = dropped, estimate, reasoning
        self._cache, self._framing, self._stream = cache, framing, stream

    def feed(self, data: bytes) -> None:
        try:
            self._read_events(self._framing.feed(data))
        finally:
            self._collect()

    def close(self, cut: bool) -> bool:
        stop = None
        try:
            rest = [] if cut else self._framing.close()
            if self._framing.is_stream:
                self._read_events(rest)
            elif rest:
                self._read_document(self.codec.parse(rest[0]))
            stop = self.codec.close()
            self._forward()
        finally:
            self._collect(last=stop is not None)
        if stop == "failed" and not self.passthrough:
            reason = Message("generation ended with {reason}", code="generation_failed", reason=self.codec.detail)
            raise UpstreamError("server", reason)
        if stop not in (None, "refusal") and self._is_blank():
            raise UpstreamError("server", _EMPTY)
        return stop is not None

    def measure(self) -> Measured:
        reported, estimate = self._reported(), self._estimate
        if self.has_answer and self._is_blank():
            return Measured(Usage(), Usage())  # the prompt was blocked
        if not reported.prompt_known:
            estimate = replace(estimate, seen_before=self._cache.certain(estimate))
        shown, estimated = usage.settle_counts(reported, estimate, self.codec.received(), self.has_answer)
        charged = usage.add(shown, reported.unlisted) if reported.unlisted else shown
        return Measured(shown, charged, estimated, reported.tier, reported.cost)

    def can_estimate(self) -> bool:
        return not self._estimate.unknown_size or self._reported().prompt_known

    def memos(self) -> list[Memo]:
        blocks = self._rewritten if self._rewriters else self.codec.blocks.done
        kept = self._reasoning.memos_of(self.codec, blocks, self.passthrough)
        return kept + self._cache.memos_of(self._reported().usage)

    def finish(self, used: Usage) -> Finish:
        if not self.passthrough:
            self.codec.require_answer()
        finish = Finish(self.codec.stop or "stop", used, self.codec.detail)
        for rewriter in self._rewriters:
            finish = rewriter.finish(finish)
        return finish

    def _reported(self) -> Reported:
        try:
            self._last_reported = self._last_reported or self.codec.reported()
        except MALFORMED:
            return Reported()
        return self._last_reported

    def _is_blank(self) -> bool:
        """Whether the reply has neither content nor usage. An empty turn that reports its usage is a real answer."""
        is_empty = not self._has_output and all(map(_is_empty_thought, self.codec.blocks.done))
        return is_empty and not self._reported().prompt_known

    def _read_events(self, frames: list[bytes]) -> None:
        codec = self.codec
        self.passthrough &= self._stream or not self._framing.is_stream
        for data in frames:
            if codec.ended:
                return
            if not data.startswith(b"{") and not data.lstrip().startswith(b"{"):
                if data.strip() == sse.DONE:
                    codec.on_done()
                elif data.strip().lower() not in _KEEP_ALIVES:
                    raise ValueError("an event is not JSON")  # skipping it could hide a hole in the answer
                continue
            payload = wire.loads(data)
            codec.feed(payload)
            if codec.inserted:
                self._forward()
            if self.passthrough:
                self.payloads.append(payload)
                self.reply_id = self.reply_id or _id_in(payload)

    def _forward(self) -> None:
        """Add the payloads that the codec has made up to those of a streamed passthrough."""
        if self.passthrough and self._stream:
            self.payloads += self.codec.inserted
        self.codec.inserted = []

    def _read_document(self, document: Json | list[Json]) -> None:
        self.passthrough &= not self._stream and isinstance(document, dict)
        if isinstance(document, dict):
            self.codec.whole(document)
            self.payloads = [document]
            self.reply_id = _id_in(document) if self.passthrough else None
        else:
            for payload in document:  # Gemini's other way to stream
                self.codec.feed(payload)

    def _collect(self, last: bool = False) -> None:
        self.has_answer, self.ended, self._last_reported = self.codec.stop is not None, self.codec.ended, None
        new = self.codec.blocks.take()
        if self._rewriters:
            new = rewriting.apply(self._rewriters, new, last=last)
            self._rewritten += [event.block for event in new if type(event) is End]
        if new:
            self.has_content = True
            self._has_output = self._has_output or not all(_is_empty_thought(getattr(e, "block", None)) for e in new)
            self.events += new
            if not self.passthrough:
                self._dropped.update((f"reply.{event.name}", None) for event in new if type(event) is Unknown)


def _is_empty_thought(block: Block | None) -> bool:
    return type(block) is Reasoning and not block.text


def _id_in(payload: Json) -> object:
    """The upstream's id for its reply. The first event of a Messages or Responses stream has it one level down."""
    inner = payload.get("message") or payload.get("response")
    return inner.get("id") if type(inner) is dict else payload.get("id") or payload.get("responseId")


class WholeWriter(ReplyWriter[GenerationReader]):
    def __init__(self, codec: Writer) -> None:
        self._codec = codec

    def finish(self, reader: GenerationReader, usage: Usage) -> bytes:
        if reader.passthrough:
            return wire.dumps(self._codec.pass_whole(reader.payloads[0], reader.finish(usage)))
        return wire.dumps(self._codec.whole(*events.fold(reader.events), reader.finish(usage)))


class StreamWriter(ReplyWriter[GenerationReader]):
    padding = b"\n\n"

    def __init__(self, codec: Writer) -> None:
        self._codec = codec
        self.media_type, self.aborts_on_error = codec.media_type, codec.aborts_on_error

    def write(self, reader: GenerationReader) -> bytes:
        new, payloads, reader.events, reader.payloads = reader.events, reader.payloads, [], []
        return b"".join(map(self._codec.pass_event, payloads) if reader.passthrough else map(self._codec.write, new))

    def finish(self, reader: GenerationReader, usage: Usage) -> bytes:
        return self.write(reader) + self._codec.finish(reader.finish(usage))

    def ping(self) -> bytes:
        return self._codec.ping()

    def fail(self, error: GatewayError) -> bytes:
        return self._codec.fail(error)

    def streams_error(self, error: GatewayError) -> bool:
        return self._codec.streams_error(error)
