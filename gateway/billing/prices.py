"""What usage costs. A token price is nano-dollars per million tokens; a search's is nano-dollars each."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from gateway.billing import money
from gateway.protocol.types import Usage

TOKEN_BUCKETS = ("input", "cache_read", "cache_write", "cache_write_long", "output")
NAMES = (*TOKEN_BUCKETS, "search")
MILLION = 1_000_000
MAX_PRICE_DOLLARS = 100_000

# Prices as they are stored and shown: name -> decimal dollars, with blanks left out. The catalog's also has "tiers".
Sheet = Mapping[str, Any]


class Prices(Struct, frozen=True):
    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    search: int | None = None
    tiers: tuple[tuple[int, "Prices"], ...] = ()  # for prompts above a size, smallest first

    def for_prompt(self, tokens: int) -> "Prices":
        """The tier is chosen on the whole prompt, cache included, and prices the whole request."""
        return next((prices for above, prices in reversed(self.tiers) if tokens > above), self)


FREE = Prices(0, 0, 0, 0, 0)


def cost(usage: Usage, prices: Prices) -> int:
    """Rounded up once, so that a priced request is never free."""
    total = sum(getattr(usage, bucket) * getattr(prices, bucket) for bucket in TOKEN_BUCKETS)
    return -(-total // MILLION) + usage.searches * (prices.search or 0)


def dearest(options: Iterable[Prices]) -> Prices:
    """What to hold when any of several targets may serve."""
    first, *others = options
    return Prices(*(max(getattr(p, bucket) for p in (first, *others)) for bucket in TOKEN_BUCKETS)) if others else first


def load_policy() -> Any:
    """The operator's pricing settings, read once for each version of the configuration."""


def for_model(
    own: Sheet, facts: Mapping[str, Any], fallback: Sheet, policy: None, *, needs_output: bool
) -> Prices | None:
    return resolve(own, facts.get("prices", {}), fallback, needs_output=needs_output)


def resolve(own: Sheet, catalog: Sheet, fallback: Sheet, *, needs_output: bool = True) -> Prices | None:
    """Each price is the model's own, else the catalog's, else the provider's. None if input or output has none."""
    sheet = {**catalog, **own}
    # The provider's cache prices belong with its input price, not with another.
    usable = fallback if "input" not in sheet else {k: v for k, v in fallback.items() if not k.startswith("cache")}
    sheet = {**usable, **sheet}
    if "input" not in sheet or (needs_output and "output" not in sheet):
        return None
    if "input" in own and not money.parse(own["input"]):
        sheet = {name: value for name, value in sheet.items() if name in own or not name.startswith("cache")}
    tiers = catalog.get("tiers", ()) if own.keys().isdisjoint(("input", "output")) else ()
    searching = {name: sheet[name] for name in ("search",) if name in sheet}
    return _build(sheet, tuple((tier["above"], _build({**searching, **tier, **own})) for tier in tiers))


def edit(stored: str, changes: Mapping[str, str | None]) -> str:
    """Apply typed prices to a stored sheet. None keeps a price; a blank or "none" removes it."""
    sheet = json.loads(stored)
    for name, typed in changes.items():
        if typed is not None and typed.strip().lower() in ("", "none"):
            sheet.pop(name, None)
        elif typed is not None:
            sheet[name] = money.show(money.parse(typed, f"{name.replace('_', ' ')} price", MAX_PRICE_DOLLARS))
    return json.dumps(sheet)


def show(prices: Prices) -> dict[str, Any]:
    sheet: dict[str, Any] = {name: money.show(value) for name in NAMES if (value := getattr(prices, name)) is not None}
    return sheet | ({"tiers": [{"above": above, **show(tier)} for above, tier in prices.tiers]} if prices.tiers else {})


def _build(sheet: Sheet, tiers: tuple[tuple[int, Prices], ...] = ()) -> Prices:
    given = {name: money.parse(sheet[name]) for name in NAMES if name in sheet}
    fresh = given["input"]
    write = given.get("cache_write", fresh)
    long = given.get("cache_write_long", write)
    return Prices(
        fresh, given.get("cache_read", fresh), write, long, given.get("output", 0), given.get("search"), tiers
    )
