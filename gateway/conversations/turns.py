"""One Responses request's use of stored state: the history that it continues, and what is saved of it."""

import time
from collections.abc import Callable
from typing import Any

from gateway.base import fairness
from gateway.base.messages import Message
from gateway.conversations import items, policy, records, references
from gateway.conversations.items import Addition, Extension, Item
from gateway.conversations.policy import Policy
from gateway.conversations.records import CONVERSATION, RESPONSE, Record
from gateway.conversations.references import References
from gateway.protocol import fields, usage, wire
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.wire import Json

TRIGGER = "compaction_trigger"
_PREVIOUS = "previous_response_id"
_REPLY_SECONDS = 5 * 3600  # longer than any reply takes


def begin(body: Json, size: int, user_id: int, config_version: int, *, may_store: bool) -> "Turn | None":
    """Find what a request of `size` bytes refers to, without reading it yet. None if it has no use for state."""
    given, is_stateful = body.get("input"), body.get("store") is not False
    refers = body.get(_PREVIOUS) or body.get("conversation")
    refers = refers or (type(given) is list and references.any_in(given, incomplete_too=is_stateful))
    wants_store = may_store and is_stateful
    if not (refers or wants_store):
        return None
    chosen = policy.current(config_version)
    return Turn(body, size, user_id, chosen, wants_store) if refers or chosen.enabled or body.get("store") else None


class Turn:
    """A request that continues stored state, or is to be stored, or both."""

    def __init__(self, body: Json, size: int, user_id: int, chosen: Policy, wants_store: bool) -> None:
        self._user_id, self._policy = user_id, chosen
        self._previous, self.conversation = self._find_history(body)
        self._references: References | None = References(user_id, _input_of(body), "input", chosen)
        history = self._previous or self.conversation
        self.stored_size = (history.history_size if history else 0) + self._references.size  # that `expand` reads
        if self.stored_size:
            references.check_size(size + self.stored_size, "input")
        insists = fields.get(body, "store", bool)
        is_full = wants_store and chosen.enabled and not chosen.has_room(user_id, size + self._references.size)
        if is_full and (insists or history):
            raise chosen.full()
        self.stores = wants_store and chosen.enabled and not is_full
        self.not_stored = wants_store and not self.stores and bool(is_full or insists)  # which the client is told
        self.fields: Json = {  # what the reply says of all this
            "store": self.stores,
            _PREVIOUS: self._previous and self._previous.id,
            "conversation": self.conversation and {"id": self.conversation.id},
            **wire.present(metadata=body.get("metadata"), instructions=body.get("instructions")),
        }
        self._earlier: list[Item] = []  # the conversation's, which a response's own chain must have too
        self._input: list[Item] = []

    @property
    def retained(self) -> int:
        """The bytes that wait in memory to be saved."""
        return items.size_of(self._earlier) + items.size_of(self._input)

    def expand(self, body: Json) -> bool:
        """Make the body what a client with no stored state would have sent. True if that changed it."""
        assert self._references
        new, history, self._references = self._references.resolve(), self._history(), None
        if self.stores:
            kept = zip(new, _input_of(body), strict=True)
            self._input = [item for item, given in kept if given.get("type") != TRIGGER]
            self._earlier = history if self.conversation else []
        if not (self.stored_size or self.conversation or self._previous):
            return False
        try:
            body["input"] = items.parsed(history + new)
        except ValueError:
            raise references.too_large("input") from None
        for name in (_PREVIOUS, "conversation"):
            body.pop(name, None)
        return True

    def previous_tokens(self) -> int | None:
        """The context that the previous response reported, its own output included."""
        reported = self._previous and wire.loads(records.content_of(self._previous)).get("usage")
        if not reported:
            return None
        return sum(usage.count(reported.get(name)) or 0 for name in ("input_tokens", "output_tokens"))

    def to_save(self, response: Json, *, compacted: bool) -> Callable[[], None]:
        """The write that stores a finished response. If it is `compacted`, its output is all the history there is."""
        json = wire.dumps(response)
        size = self.retained + len(json)
        return fairness.compute(size, lambda: self._to_save(response, json, compacted, size > fairness.SMALL_BYTES))

    def _to_save(self, response: Json, json: bytes, compacted: bool, is_large: bool) -> Callable[[], None]:
        user_id, previous, expiry = self._user_id, self._previous, self._policy.expiry()
        asked, output = self._earlier + self._input, [items.of(item) for item in response["output"]]
        chains = [Extension(user_id, previous.last_item if previous else None, asked if compacted else asked + output)]
        history_size = items.size_of(output)
        if compacted:
            chains.append(Extension(user_id, None, output))
        else:
            history_size += items.size_of(asked) + (previous.history_size if previous else 0)
        for chain in chains if is_large else ():
            chain.encrypt()
        addition = self.conversation and Addition(user_id, self.conversation.id, self._input + output)
        content, size = records.encrypt(json)

        def save() -> None:
            added = sum(chain.save() for chain in chains)
            ends = chains[0].digests[len(asked)], chains[-1].digests[-1]
            records.add(Record(response["id"], user_id, size, *ends, history_size, expiry), content, added)
            if addition:
                records.append(addition, expiry)

        return save

    def _find_history(self, body: Json) -> tuple[Record | None, Record | None]:
        previous_id, conversation_id = fields.string(body, _PREVIOUS), _conversation_id(body)
        if previous_id and conversation_id:
            message = Message("Give either previous_response_id or conversation.", code="history_named_twice")
            raise GatewayError(400, message, code="mutually_exclusive_parameters")
        if conversation_id:
            self._policy.require_enabled("conversation")
            return None, records.get(self._user_id, CONVERSATION, conversation_id)
        if not previous_id:
            return None, None
        self._policy.require_enabled(_PREVIOUS)
        if previous := records.find(self._user_id, RESPONSE, previous_id):
            return previous, None
        raise _previous_not_found(previous_id)

    def _history(self) -> list[Item]:
        if self.stores and (record := self._previous or self.conversation):
            records.keep_until(record, time.time() + _REPLY_SECONDS)
        if self.conversation:
            return items.in_conversation(self.conversation.id)
        if not (self._previous and self._previous.last_item):
            return []
        if (history := items.chain(self._previous.last_item)) is None:
            raise _previous_not_found(self._previous.id)
        return history


def _input_of(body: Json) -> list[Any]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise invalid("input", "must be a string or an array")
    return given or []


def _conversation_id(body: Json) -> str:
    given = body.get("conversation")
    return fields.need(given, "id", str, "conversation") if type(given) is dict else fields.string(body, "conversation")


def _previous_not_found(response_id: str) -> GatewayError:
    message = Message(
        "Previous response with id '{id}' not found.", code="previous_response_not_found", id=response_id[:100]
    )
    return GatewayError(400, message, code="previous_response_not_found", param=_PREVIOUS)
