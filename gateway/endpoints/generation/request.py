"""A request for generated text: parsed once, and translated or passed through for each upstream that is tried."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from gateway.base import fairness
from gateway.endpoints.base import Built, Conversation, ProxyRequest, ReplyWriter
from gateway.endpoints.generation.cache_evidence import CacheEvidence, PromptDigests
from gateway.endpoints.generation.reasoning_store import ReasoningStore
from gateway.endpoints.generation.reply import GenerationReader, StreamWriter, WholeWriter
from gateway.protocol import fit, losses, media_output, paid_features, translate, usage, wire
from gateway.protocol.codec import Memory, Writer
from gateway.protocol.destination import Destination
from gateway.protocol.translate import CODECS, PreparedRequest
from gateway.protocol.types import Reply
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.upstreams.adapter import GENERATE


class Generation(ProxyRequest):
    kind = "chat"

    def __init__(
        self, wire_format: str, user_id: int, body: Json, reload: Callable[[], Json], *, as_array: bool = False
    ) -> None:
        """A passthrough changes `body` in place, so `reload` gives it afresh for a later attempt."""
        self.request = request = translate.parse(wire_format, body)
        self.model, self.stream, self.choices = request.model, request.stream, request.choices
        self.estimate = usage.estimate_prompt(request)
        self.tier_field = CODECS[wire_format].tier_field
        self._user_id, self._as_array = user_id, as_array
        self._unused, self._reload = [body], reload
        self.reasoning, self._digests = ReasoningStore(user_id, request), PromptDigests(request)

    def warm_up(self) -> None:
        self._digests.make()
        self.reasoning.opening  # noqa: B018

    def drop_body(self) -> None:
        if self.size > fairness.SMALL_BYTES and self.request.messages:
            self.reasoning.drop_history()
            self.request, self._unused, self._reload = replace(self.request, messages=()), [], dict

    def build(self, to: Destination, request_id: str) -> Built:
        own: Json = {}
        if translate.is_passthrough(self.request, to.format):
            own = self._unused.pop() if self._unused else self._reload()
        self._unused.clear()
        prepared = self._prepare(own, to, self.reasoning.recall(to.format), request_id)
        reader = partial(
            GenerationReader,
            prepared.reader,
            prepared.dropped,
            self.estimate,
            self.reasoning,
            self.cache_evidence(to.issuer),
            stream=self.stream,
            passthrough=prepared.passthrough and not self.buffer_reply,
            rewriters=prepared.rewriters,
        )
        body, dropped = prepared.body, prepared.dropped
        return Built(GENERATE, body, reader, dropped, prepared.passthrough, prepared.unpriced, prepared.hints)

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        settings = replace(self.request, messages=())  # a writer outlasts `drop_body`
        writer = self._format_writer(Reply(request_id.removeprefix("req_"), created, settings, self._as_array))
        return StreamWriter(writer) if self.stream else WholeWriter(writer)

    def in_best_format(self, target: Target) -> Target:
        own = target.other_formats.get(self.request.format)
        if own is None or self.buffer_reply:
            return target
        is_better = partial(losses.prefers_passthrough, self.request, target.destination(), own.destination())
        return own if fairness.compute(self.size, is_better) else target

    def output_limit(self, target: Target) -> int | None:
        codec = CODECS[target.format]
        is_limited = (
            self.request.limit is not None or target.profile.output_limit or codec.needs_limit_for(target.profile)
        )
        return fit.wanted_limit(self.request, target.profile, codec) if is_limited else None

    def units_ordered(self, to: Destination) -> Mapping[str, int | None]:
        return paid_features.units_ordered(media_output.with_image_output(self.request, to), to)

    def probably_cached(self, target: Target) -> int:
        return self.cache_evidence(target.issuer).likely(self.estimate)

    def cache_evidence(self, issuer: str) -> CacheEvidence:
        return CacheEvidence(self._digests, lambda: self.conversation(None).name, issuer)

    def service_tier(self, target: Target) -> str | None:
        """Only a passthrough sends the tier on."""
        tier = self.request.tier if translate.is_passthrough(self.request, target.format) else None
        return tier and wire.storable(tier.strip().lower()[:40])

    def conversation(self, session: str | None) -> Conversation:
        session = session or self.request.cache_key
        name = wire.digest(f"{self._user_id}:{self.model}:{session or self.reasoning.opening}")
        return Conversation(name, not session and all(turn.role != "assistant" for turn in self.request.messages))

    def _prepare(self, body: Json, to: Destination, memory: Memory, request_id: str) -> PreparedRequest:
        return translate.prepare(self.request, body, to, memory, request_id)

    def _format_writer(self, reply: Reply) -> Writer:
        return CODECS[self.request.format].writer(reply)
