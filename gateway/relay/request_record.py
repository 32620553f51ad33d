"""What happened to one request, gathered for its log entry and for the headers of its reply."""

import time
from typing import Any

from gateway.accounts.keys import Caller
from gateway.base.messages import Message, to_stored
from gateway.protocol import wire
from gateway.protocol.codec import Dropped
from gateway.protocol.errors import GatewayError
from gateway.protocol.wire import Json
from gateway.relay import unpriced
from gateway.relay.attempts import Attempt
from gateway.routing.table import Route
from gateway.routing.targets import Target
from gateway.usage import request_ids
from gateway.usage.request_log import Entry

MAX_DROPPED = 50
_MAX_ERROR = 500
_MAX_UNPRICED = 10


class RequestRecord:
    def __init__(self, request_id: str, caller: Caller, client_format: str) -> None:
        self.id = request_id
        self.caller = caller
        self.client_format = client_format
        self.created_at = time.time()
        self.origin: dict[str, Any] = {}  # the entry's fields about the client
        self.model = ""
        self.stream = False
        self.route: Route | None = None
        self.target: Target | None = None  # the last one tried
        self.lowered_limit: int | None = None
        self.first_token_ms: int | None = None
        self.unpriced: tuple[str, ...] = ()  # the units that were denied for want of a price
        self.cost: int | None = None  # once it has been charged
        self.preparation_cost: int | None = None  # which has an entry of its own
        self._dropped: Dropped = {}
        self._attempts: list[Json] = []
        self._reply_id: str | None = None
        self._began = time.monotonic()

    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self._began) * 1000)

    def attempt_started(self, attempt: Attempt) -> None:
        self.target, self._dropped = attempt.candidate.target, attempt.dropped
        self.lowered_limit, self.unpriced = attempt.lowered_limit, attempt.unpriced

    def attempt_ended(self, attempt: Attempt) -> None:
        target, error = attempt.candidate.target, attempt.error
        noted = {
            "provider": target.upstream.name,
            "model": target.model,
            "format": target.format,
            "key": attempt.candidate.key.id,
            "ms": int((time.monotonic() - attempt.began) * 1000),
            "status": (error and error.status) or (200 if attempt.stream.accepted else None),
        }
        if error:
            noted |= {"kind": error.kind, "error": error.message[:300]}
            noted |= wire.present(error_message=_translatable(error.message))
        self._attempts.append(noted)
        self._reply_id = request_ids.kept(attempt.reader.reply_id)

    def dropped(self) -> list[str]:
        """What was left out of the request or the reply. Clients choose these names, so they are bounded."""
        return [name[:100] for name in list(self._dropped)[:MAX_DROPPED]]

    def unpriced_units(self) -> list[str]:
        return [wire.storable(unit[:100]) for unit in self.unpriced[:_MAX_UNPRICED]]

    def entry(self, outcome: str, error: GatewayError | None = None) -> Entry:
        target, translatable = self.target, _translatable(error.message) if error else None
        return Entry(
            id=self.id,
            created_at=self.created_at,
            user_id=self.caller.user_id,
            key_id=self.caller.key_id,
            model=self.model,
            outcome=outcome,
            status=error.status if error else 200,
            error=wire.storable(error.message[:_MAX_ERROR]) if error else None,
            error_message=wire.to_text(translatable) if translatable else None,
            billed_model=self.route.name if self.route else "",
            served_model=target.model if target else None,
            provider=target.upstream.name if target else None,
            route=self.route.tier if self.route else None,
            client_format=self.client_format,
            upstream_format=target.format if target else None,
            stream=self.stream,
            context_window=target.profile.context_window if target else None,
            first_token_ms=self.first_token_ms,
            duration_ms=self.elapsed_ms(),
            dropped=wire.to_text(self.dropped()),
            attempts=wire.to_text(self._attempts),
            output_limit=self.lowered_limit,
            unpriced=self._stored_unpriced(),
            reply_id=self._reply_id,
            **self.origin,
        )

    def _stored_unpriced(self) -> str | None:
        if not (self.unpriced and self.route):
            return None
        units = self.unpriced_units()
        subject, remedy = (
            unpriced.priced_on(self.route, self.target)[1],
            unpriced.command(self.route, self.target, units),
        )
        return wire.to_text({"units": units, "subject": subject, "remedy": remedy})


def _translatable(text: str) -> Json | None:
    """The code and parameters of one of our own messages, unless it quotes more than the log keeps."""
    return to_stored(text) if isinstance(text, Message) and len(text) <= _MAX_ERROR else None
