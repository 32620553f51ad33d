"""What Codex needs in a reply that other clients do not."""

import time
from collections.abc import Mapping

from gateway.protocol.errors import GatewayError
from gateway.protocol.wire import Json


def is_caller(headers: Mapping[str, str]) -> bool:
    return "codex" in f"{headers.get('originator', '')} {headers.get('user-agent', '')}".lower()


def limit_reached(error: GatewayError) -> tuple[Json, dict[str, str]]:
    """The body and headers of the one 429 on which Codex stops and shows when a limit resets."""
    resets_at = int(time.time()) + (error.retry_after or 0)
    body = {"type": "usage_limit_reached", "code": "usage_limit_reached", "message": error.message}
    # It shows this header in place of the message.
    shown = "".join(letter for letter in error.message if " " <= letter <= "~")
    return {"error": {**body, "resets_at": resets_at}}, {"X-Codex-Promo-Message": shown, "X-Should-Retry": "false"}
