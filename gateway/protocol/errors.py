"""Errors as the client is told them. Each codec renders one in its own envelope."""

import math


class GatewayError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = None if retry_after is None else max(1, math.ceil(retry_after))


OVERFLOW = "context_length_exceeded"
OVERLOADED = "overloaded"


def invalid(param: str, problem: str) -> GatewayError:
    return GatewayError(400, f"{param}: {problem}", param=param)


def stored_object(param: str) -> GatewayError:
    return invalid(
        param,
        "this gateway is stateless and its customers share vendor accounts, so objects stored at a vendor "
        "cannot be used. Send the content itself, with the whole history.",
    )


def unavailable(message: str, *, code: str | None = None, retry_after: float | None = None) -> GatewayError:
    # Never 502 or 504: Cloudflare replaces their bodies.
    return GatewayError(503, message, code=code, retry_after=retry_after)
