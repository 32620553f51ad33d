"""The network addresses to which a key can be limited."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network

from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.protocol.errors import GatewayError

MAX_ADDRESSES = 100
Network = IPv4Network | IPv6Network


def parse(text: str | Sequence[str]) -> tuple[str, ...] | None:
    """Addresses and ranges, with commas, spaces or line breaks between them. None, for a blank, allows all."""
    text = text if isinstance(text, str) else ",".join(text)
    if parsing.is_blank(text):
        return None
    pieces = re.findall(r"[^\s,;、]+", inputs.plain(text))
    if not 0 < len(pieces) <= MAX_ADDRESSES:
        raise InputError("List 1 to {most} addresses or ranges.", code="bad_address_list", most=MAX_ADDRESSES)
    return tuple(dict.fromkeys(map(_normal, pieces)))


def to_stored(allowed: Sequence[str] | None) -> str | None:
    return None if allowed is None else ",".join(allowed)


def from_stored(stored: str | None) -> list[str] | None:
    return None if stored is None else list(filter(None, stored.split(",")))


def check(stored: str, address: str | None) -> None:
    """Refuse a request unless its address is known, and is among its key's."""
    client = _network(address or "")
    if client is None:
        message = "This API key is limited to certain addresses, and the gateway cannot tell this request's."
    elif any(client.network_address in network for network in _networks(stored)):
        return
    else:
        message = f"This API key may not be used from the address {client.network_address}."
    raise GatewayError(403, message, code="address_not_allowed")


def _normal(text: str) -> str:
    network = _network(text)
    if network is None or "%" in text:  # IPv6 allows any text after that sign, as the name of an interface
        raise InputError(
            "{text!r} is not an address or a range, such as 203.0.113.7, 198.51.100.0/24 or 2001:db8::/32.",
            code="bad_address",
            text=text[:24],  # too little of a key, should one be pasted here
        )
    return str(network.network_address if network.num_addresses == 1 else network)


@lru_cache(maxsize=1024)
def _networks(stored: str) -> tuple[Network, ...]:
    return tuple(filter(None, map(_network, stored.split(","))))


def _network(text: str) -> Network | None:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        return None
    # A listener for both families reports an IPv4 client as ::ffff:a.b.c.d.
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return IPv4Network((mapped, network.prefixlen - 96))
    return network
