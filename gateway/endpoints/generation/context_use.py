"""Compaction by context use: a request sets a threshold, and the gateway does what its upstream cannot."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from gateway.base import fairness
from gateway.conversations.turns import Turn
from gateway.endpoints.base import Measured, ProxyRequest, ReplyWriter
from gateway.endpoints.generation import compaction, messages_compaction
from gateway.endpoints.generation.reply import GenerationReader
from gateway.endpoints.generation.request import Generation
from gateway.endpoints.generation.stateful import StatefulGeneration
from gateway.protocol import events, fields, translate, wire
from gateway.protocol.anthropic.write_compaction import CompactingWriter
from gateway.protocol.codec import Memory, Writer
from gateway.protocol.destination import Destination
from gateway.protocol.profiles import Profile
from gateway.protocol.responses.write_state import StatefulWriter
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import ANTHROPIC, RESPONSES, Block, Finish, Reply, Usage
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.store import memos
from gateway.store.memos import Memo

FIELD = "context_management"
DEFAULT_TOKENS = 150_000
_KEEP_SECONDS = 86_400
_QUESTION_BYTES = (500, 32_768)  # the least and the most room for a last question that is kept word for word
_ENTRY = {RESPONSES: "compaction", ANTHROPIC: "compact_20260112"}
_FORMS: dict[str, Any] = {RESPONSES: compaction, ANTHROPIC: messages_compaction}  # with the same three functions


class Threshold(Struct, frozen=True):
    """When and how a client wants its conversation compacted."""

    tokens: int | None = None
    instructions: str = ""
    pause: bool = False  # answer with the compaction alone
    is_only_edit: bool = True


def threshold_in(wire_format: str, body: Json) -> Threshold | None:
    if not body.get(FIELD):
        return None
    if wire_format == RESPONSES:
        entries = list(fields.objects(body, FIELD))
    else:
        entries = list(fields.objects(fields.section(body, FIELD), "edits", FIELD))
    for entry, where in entries:
        if entry.get("type") == _ENTRY[wire_format]:
            if wire_format == RESPONSES:
                tokens = fields.integer(entry, "compact_threshold", 1, where=where)
            else:
                tokens = fields.integer(fields.section(entry, "trigger", where), "value", 1, where=f"{where}.trigger")
            return Threshold(
                tokens,
                fields.string(entry, "instructions", where),
                wire_format == ANTHROPIC and bool(fields.get(entry, "pause_after_compaction", bool, where)),
                len(entries) == 1,
            )
    return None


class ManagedGeneration(StatefulGeneration):
    """A request with a threshold, or a Messages request with a compaction that its upstream may not understand."""

    def __init__(
        self, wire_format: str, user_id: int, body: Json, reload: Callable[[], Json], turn: Turn | None = None
    ) -> None:
        super().__init__(wire_format, user_id, body, reload, turn)
        self._threshold = threshold_in(wire_format, body)
        self._has_blocks = wire_format == ANTHROPIC and any(messages_compaction.blocks_in(body))
        self._is_honoured = False  # the context is below the threshold, or has been compacted
        self._out: StatefulWriter | CompactingWriter

    def preparation(self, target: Target) -> ProxyRequest | None:
        if self._compacts_itself(target.format, target.profile):
            return None
        return fairness.compute(self.size, partial(self._preparation, target))

    def to_save(self, measured: Measured) -> list[Callable[[], None]]:
        writes = super().to_save(measured)
        if self._threshold and not measured.estimated and not self.buffer_reply:
            used = str(measured.shown.prompt + measured.shown.output)
            memo = Memo(self._memo_id(self._digests.messages), used, time.time() + _KEEP_SECONDS)
            writes.append(partial(memos.save, [memo]))
        return writes

    def _preparation(self, target: Target) -> ProxyRequest | None:
        wire_format, user_id, threshold = self.request.format, self._user_id, self._threshold
        if self._has_blocks:
            self._change_body(partial(messages_compaction.expand, user_id=user_id, anyones=True))
        if threshold is None:
            return None
        window = target.profile.context_window
        limit = threshold.tokens or min(DEFAULT_TOKENS, window * 4 // 5 if window else DEFAULT_TOKENS)
        if self._context_tokens() <= limit:
            self._is_honoured = True
            return None
        room = min(max(2 * limit, _QUESTION_BYTES[0]), _QUESTION_BYTES[1])
        compact = partial(self._compact, self._reload, room)
        ask = partial(_summary_request, wire_format, f"{compaction.PROMPT}\n\n{threshold.instructions}".strip())
        if threshold.pause and isinstance(self._out, CompactingWriter):
            self._out.pause_with(compact)
            self._change_body(ask)
            self.buffer_reply = self._is_honoured = True
            return None
        reload = self._reload
        summary = _Summary(wire_format, user_id, lambda: ask(reload()), partial(self._go_on, compact))
        summary.size = self.size
        summary.warm_up()
        return summary

    def _context_tokens(self) -> int:
        """The size of the conversation: what its last turn reported, cache included, plus an estimate of the rest."""
        messages, estimate = self.request.messages, self.estimate
        answers = [i for i, m in enumerate(messages) if i and m.role == "assistant" != messages[i - 1].role]
        if not answers:
            return estimate.prompt
        for tokens in memos.read([self._memo_id(answers[-1])]).values():
            return int(tokens) + estimate.prompt - estimate.seen_before
        reported = self._turn and self._turn.previous_tokens()
        return reported + estimate.prompt - estimate.seen_before if reported else estimate.prompt

    def _memo_id(self, messages: int) -> str:
        return wire.digest(f"context:{self._user_id}:{self.request.format}:{self._digests.up_to(messages)}")

    def _compact(self, reload: Callable[[], Json], room: int, blocks: Sequence[Block], finish: Finish) -> Json:
        summary, form = compaction.summary_in(blocks, finish), _FORMS[self.request.format]
        return fairness.compute(
            self.size, lambda: form.replacement(reload(), summary, room, self._user_id, self._out.reply.id)
        )

    def _go_on(self, compact: Callable[[Sequence[Block], Finish], Json], blocks: list[Block], finish: Finish) -> None:
        """Make this the request that follows a summary."""
        made, form, user_id = compact(blocks, finish), _FORMS[self.request.format], self._user_id
        fairness.compute(self.size, partial(self._change_body, lambda body: form.continued(body, made, user_id)))
        self._out.lead_with(made, finish.usage)
        self._is_honoured = True

    def _change_body(self, change: Callable[[Json], Json]) -> None:
        reload = self._reload
        Generation.__init__(self, self.request.format, self._user_id, change(reload()), lambda: change(reload()))
        self.warm_up()

    def _compacts_itself(self, upstream_format: str, profile: Profile) -> bool:
        return profile.compaction and translate.is_passthrough(self.request, upstream_format)

    def _prepare(self, body: Json, to: Destination, memory: Memory, request_id: str) -> PreparedRequest:
        if self._threshold is None or self._compacts_itself(to.format, to.profile):
            return super()._prepare(body, to, memory, request_id)
        prepared = super()._prepare(_without_threshold(self.request.format, body), to, memory, request_id)
        if not self._is_honoured:
            prepared.dropped[FIELD] = None
        elif self._threshold.is_only_edit:
            prepared.dropped.pop(FIELD, None)
        return prepared

    def _format_writer(self, reply: Reply) -> Writer:
        if self.request.format == RESPONSES:
            self._out = self._stored = StatefulWriter(reply, self._fields)
        else:
            self._out = CompactingWriter(reply)
        return self._out


class _Summary(StatefulGeneration, ReplyWriter[GenerationReader]):
    """The call for a summary. It is its own writer, since its reply goes to `done` and not to the client."""

    buffer_reply = True

    def __init__(
        self, wire_format: str, user_id: int, load: Callable[[], Json], done: Callable[[list[Block], Finish], None]
    ) -> None:
        super().__init__(wire_format, user_id, load(), load)
        self._done = done

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return self

    def finish(self, reader: GenerationReader, usage: Usage) -> bytes:
        self._done(list(events.fold(reader.events)[0]), reader.finish(usage))
        return b""


def _summary_request(wire_format: str, prompt: str, body: Json) -> Json:
    body.pop("max_output_tokens", None)  # it was chosen for the answer
    return _FORMS[wire_format].summary_request(_without_threshold(wire_format, body), prompt)


def _without_threshold(wire_format: str, body: Json) -> Json:
    if given := body.get(FIELD):
        entries = given if wire_format == RESPONSES else given["edits"]
        entries[:] = [entry for entry in entries if entry.get("type") != _ENTRY[wire_format]]
        if not entries:
            del body[FIELD]
    return body
