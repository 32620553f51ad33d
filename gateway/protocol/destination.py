"""The upstream that a request is being prepared for."""

from msgspec import Struct

from gateway.protocol.profiles import Profile


class Destination(Struct, frozen=True, kw_only=True):
    """Where one attempt goes, and on what terms."""

    format: str
    model: str
    issuer: str
    profile: Profile
    credit_limit: int | None = None  # an output limit below the one asked for, because credit is short
    may_search: bool = True
    always_search: bool = False
    ask_usage: bool | None = True  # None leaves `stream_options` as the client sent it
    drop_reasoning: bool = False  # the upstream refused the reasoning state, so send none
