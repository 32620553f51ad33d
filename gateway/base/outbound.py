"""Small HTTP calls to addresses that the operator set. Their URLs may hold secrets, so no error quotes one."""

from typing import Any

import requests

from gateway.base import tasks

SECONDS = 10.0
_MAX_REPLY_BYTES = 65_536


class UnreachableError(Exception):
    pass


def call(method: str, url: str, *, seconds: float = SECONDS, **options: Any) -> bytes:
    """The start of a successful reply's body. A redirect is a failure."""
    try:
        with (
            tasks.deadline(seconds),
            requests.request(method, url, timeout=seconds, allow_redirects=False, stream=True, **options) as reply,
        ):
            if not 200 <= reply.status_code < 300:
                raise UnreachableError(f"it answered with status {reply.status_code}")
            body = b""
            for piece in reply.iter_content(_MAX_REPLY_BYTES):
                if len(body := body + piece) >= _MAX_REPLY_BYTES:
                    break
            return body
    except (TimeoutError, requests.Timeout):
        raise UnreachableError(f"it did not answer within {seconds:g} s") from None
    except requests.exceptions.SSLError:
        raise UnreachableError("its TLS certificate or handshake was refused") from None
    except (OSError, ValueError):
        raise UnreachableError("the connection failed") from None
