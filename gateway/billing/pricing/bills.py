"""A bill: one line for each unit that a request used, with its quantity and its price. Units never overlap."""

from collections.abc import Iterable, Iterator
from operator import attrgetter, mul
from typing import NamedTuple

from msgspec.structs import replace

from gateway.billing import money
from gateway.billing.pricing import units
from gateway.billing.pricing.prices import Prices
from gateway.billing.pricing.units import MILLION, TOKEN_BUCKETS, TOKEN_DETAILS
from gateway.protocol.types import Usage

_by_bucket = attrgetter(*TOKEN_BUCKETS)
_COMMON = 60 * MILLION  # a multiple of every `units.per`


class Line(NamedTuple):
    unit: str
    quantity: int
    price: int  # nano-dollars for `units.per(unit)` of them


def lines(usage: Usage, prices: Prices) -> list[Line]:
    """What was used. Tokens with no price of their own stay in their bucket, and other such units are free."""
    counted = list(_counted(usage, prices))
    # An image is paid for once: by its tokens if they are known and priced, else as an image.
    by_tokens = usage.output_image and prices.of("output_image") is not None
    by_image = not by_tokens and any(line.unit.startswith("image") and line.price for line in counted)
    left = dict(zip(TOKEN_BUCKETS, _by_bucket(usage), strict=True))
    details = []
    for unit, bucket in TOKEN_DETAILS.items():
        price = 0 if by_image and unit == "output_image" else prices.of(unit)
        if price is not None and (quantity := min(getattr(usage, unit), left[bucket])):
            left[bucket] -= quantity
            details.append(Line(unit, quantity, price))
    tokens = [Line(bucket, quantity, getattr(prices, bucket)) for bucket, quantity in left.items() if quantity]
    return [*tokens, *details, *(line for line in counted if not (by_tokens and line.unit.startswith("image")))]


def cost(usage: Usage, prices: Prices) -> int:
    """The sum of the lines in nano-dollars, rounded up once, so that a priced request is never free."""
    if prices.units:
        total = sum(line.quantity * line.price * (_COMMON // units.per(line.unit)) for line in lines(usage, prices))
        amount = -(-total // _COMMON)
    else:  # the same sum, without making the lines
        amount = -(-sum(map(mul, _by_bucket(usage), _by_bucket(prices))) // MILLION)
        amount += usage.searches * (prices.search or 0)
    return min(amount, money.MAX_DOLLARS * money.NANO)


def with_highest_output(prices: Prices, ordered: Iterable[str]) -> Prices:
    """Prices for a hold: every output token may be of the dearest kind that the request can produce."""
    if not prices.units:
        return prices
    kinds = ("reasoning", "output_image", *(["output_audio"] if "output_audio" in ordered else ()))
    return replace(prices, output=max(prices.output, *(prices.of(kind) or 0 for kind in kinds)))


def _counted(usage: Usage, prices: Prices) -> Iterator[Line]:
    """The lines that are not tokens."""
    fee = [("request", 1)] if prices.of("request") else []
    for unit, quantity in (("search", usage.searches), *usage.units, *fee):
        unit = "minute" if unit == "second" else unit
        if quantity and (units.is_tool(unit) or prices.of(unit) is not None):
            yield Line(unit, quantity, prices.of(unit) or 0)
