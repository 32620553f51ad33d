"""Small HTTP calls to addresses that the operator set. Their URLs may hold secrets, so no error quotes one."""

from typing import Any

import requests

from gateway.base import tasks
from gateway.base.messages import Message

SECONDS = 10.0
CONNECTION_FAILED = Message("the connection failed", code="outbound.connection")
_MAX_REPLY_BYTES = 65_536


class UnreachableError(Exception):
    """A call that failed. Its message is a clause, such as "the connection failed"."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


def no_answer(seconds: float) -> Message:
    return Message("it did not answer within {seconds:g} s", code="outbound.timeout", seconds=seconds)


def call(method: str, url: str, *, seconds: float = SECONDS, **options: Any) -> bytes:
    """The start of a successful reply's body. A redirect is a failure."""
    try:
        with (
            tasks.deadline(seconds),
            requests.request(method, url, timeout=seconds, allow_redirects=False, stream=True, **options) as reply,
        ):
            if not 200 <= reply.status_code < 300:
                raise UnreachableError(
                    Message("it answered with status {status}", code="outbound.status", status=reply.status_code)
                )
            body = b""
            for piece in reply.iter_content(_MAX_REPLY_BYTES):
                if len(body := body + piece) >= _MAX_REPLY_BYTES:
                    break
            return body
    except (TimeoutError, requests.Timeout):
        raise UnreachableError(no_answer(seconds)) from None
    except requests.exceptions.SSLError:
        raise UnreachableError(Message("its TLS certificate or handshake was refused", code="outbound.tls")) from None
    except (OSError, ValueError):
        raise UnreachableError(CONNECTION_FAILED) from None
