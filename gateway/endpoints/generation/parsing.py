"""Parsing Responses and Messages requests, which may refer to stored state or to a compaction."""

from collections.abc import Callable
from functools import partial

from gateway.conversations import turns
from gateway.conversations.turns import Turn
from gateway.endpoints.base import ClientRequest, Expansion, ProxyRequest
from gateway.endpoints.generation import compaction, context_use, messages_compaction, size_limits
from gateway.endpoints.generation.context_use import ManagedGeneration
from gateway.endpoints.generation.request import Generation
from gateway.endpoints.generation.stateful import StatefulGeneration
from gateway.endpoints.generation.token_count import TokenCount
from gateway.protocol import translate, wire
from gateway.protocol.types import ANTHROPIC, RESPONSES
from gateway.protocol.wire import Json

_Make = Callable[[int, Json, Callable[[], Json], Turn | None], ProxyRequest]


def responses(request: ClientRequest) -> ProxyRequest | Expansion:
    return _with_history(request, _generation, may_store=True)


def compact_responses(request: ClientRequest) -> ProxyRequest | Expansion:
    return _with_history(request, partial(compaction.Compaction, compact_route=True), may_store=False)


def count_responses(request: ClientRequest) -> ProxyRequest | Expansion:
    def count(user_id: int, body: Json, reload: Callable[[], Json], turn: Turn | None) -> ProxyRequest:
        return TokenCount(RESPONSES, user_id, body, "input_tokens", answer={"object": "response.input_tokens"})

    return _with_history(request, count, may_store=False)


def messages(request: ClientRequest) -> ProxyRequest:
    load = partial(_load_messages, request)
    body = load()
    has_blocks = _may_have_blocks(request) and any(messages_compaction.blocks_in(body))
    kind = ManagedGeneration if has_blocks or context_use.threshold_in(ANTHROPIC, body) else Generation
    return kind(ANTHROPIC, request.user_id, body, load)


def count_messages(request: ClientRequest) -> ProxyRequest:
    return TokenCount(ANTHROPIC, request.user_id, _load_messages(request), "input_tokens")


def _load_messages(request: ClientRequest) -> Json:
    body = size_limits.load(request.body)
    return messages_compaction.expand(body, request.user_id) if _may_have_blocks(request) else body


def _may_have_blocks(request: ClientRequest) -> bool:
    """Whether a body may hold a compaction block. Searching its bytes is far quicker than visiting every block."""
    return b'"compaction"' in request.body


def _generation(user_id: int, body: Json, reload: Callable[[], Json], turn: Turn | None) -> ProxyRequest:
    if compaction.is_asked_for(body):
        return compaction.Compaction(user_id, body, reload, turn, compact_route=False)
    if context_use.threshold_in(RESPONSES, body):
        return ManagedGeneration(RESPONSES, user_id, body, reload, turn)
    if turn:
        return StatefulGeneration(RESPONSES, user_id, body, reload, turn)
    return Generation(RESPONSES, user_id, body, reload)


def _with_history(request: ClientRequest, make: _Make, *, may_store: bool) -> ProxyRequest | Expansion:
    """Parse a Responses request as if the client had sent its stored items, and summaries for its compactions."""
    user_id, body = request.user_id, size_limits.load(request.body)
    turn = turns.begin(body, len(request.body), user_id, request.config_version, may_store=may_store)

    def finish() -> ProxyRequest:
        is_expanded = turn is not None and turn.expand(body)
        raw = wire.dumps(body) if is_expanded else request.body
        compaction.expand(body, user_id)
        if is_expanded:
            size_limits.check(body)
        return make(user_id, body, lambda: compaction.expand(translate.load(raw), user_id), turn)

    return Expansion(turn.stored_size, finish) if turn and turn.stored_size else finish()
