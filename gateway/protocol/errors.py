"""Errors that are reported to the client. Each codec renders them in its own format."""

import math


class GatewayError(Exception):
    """An error for the client, with its HTTP status. `param` names the request field at fault."""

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


class UnpricedError(GatewayError):
    """Refuses a request that cannot be served without something that has no price."""

    def __init__(
        self,
        message: str,
        units: tuple[str, ...],
        *,
        status: int = 400,
        code: str = "not_priced",
        param: str | None = None,
    ) -> None:
        super().__init__(status, message, code=code, param=param)
        self.units = units  # a price for each would let the request through


OVERFLOW = "context_length_exceeded"
OVERLOADED = "overloaded"


def invalid(param: str, problem: str) -> GatewayError:
    """A 400 that names the field at fault."""
    return GatewayError(400, f"{param}: {problem}", param=param)


def stored_object(param: str) -> GatewayError:
    """The 400 for a field that refers to an object stored at a vendor."""
    return invalid(
        param,
        "this gateway is stateless and its customers share vendor accounts, so objects stored at a vendor "
        "cannot be used. Send the content itself, with the whole history.",
    )


def unavailable(message: str, *, code: str | None = None, retry_after: float | None = None) -> GatewayError:
    """A 503, for a request that no upstream could serve."""
    # Never 502 or 504: Cloudflare replaces their bodies.
    return GatewayError(503, message, code=code, retry_after=retry_after)
