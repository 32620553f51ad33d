"""The proxies through which a provider can be reached: HTTP, HTTPS, and with an extra, SOCKS."""

from gateway.base import extras, inputs
from gateway.base.errors import InputError
from gateway.base.messages import term

_SOCKS = ("socks5h", "socks5", "socks4a", "socks4")  # with the "h" or "a", the proxy looks names up


def checked(text: str) -> str:
    """A proxy's URL as it is stored."""
    scheme, _, rest = text.strip().partition("://")
    if scheme.lower() not in ("http", "https", *_SOCKS):
        raise InputError(
            "The proxy must begin with http://, https://, socks5://, socks5h://, socks4:// or socks4a://.",
            code="bad_proxy_scheme",
        )
    if scheme.lower() in _SOCKS:
        extras.require("socks", "socks")
    return scheme.lower() + inputs.url(f"http://{rest}", term("proxy")).removeprefix("http")
