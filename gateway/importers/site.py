"""What another gateway's site has, as a reader gives it to the writer. Money is in nano-dollars.

Each `id` is the old site's, and stays the same from one import to the next.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec import Struct

from gateway.billing import money
from gateway.billing.limits import Limits
from gateway.billing.plans.terms import Terms
from gateway.billing.pricing.price_config import MAX_PRICE_DOLLARS, PriceChange
from gateway.protocol.wire import Json
from gateway.services.providers import ProviderChange

NO_PRICE = PriceChange(catalog_prices=False)
Dollars = Mapping[str, Fraction]  # by unit, for as many of it as a price is for


class Spender(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    name: str
    enabled: bool = True
    group: str | None = None
    limits: Limits | None = None
    spent: int = 0  # counts towards each of the limits
    expires_at: float | None = None
    created_at: float | None = None


class Account(Spender, frozen=True, kw_only=True, gc=False):
    email: str = ""
    password_hash: str | None = None
    needs_link: bool = False  # it could sign in there, but not with a password alone
    is_admin: bool = False
    unlimited: bool = False
    balance: int = 0
    plan_overflow: bool = True


class Key(Spender, frozen=True, kw_only=True, gc=False):
    account: str
    digest: str
    hint: str
    addresses: tuple[str, ...] | None = None


class Code(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    text: str
    amount: int
    note: str = ""
    expires_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class Provider:
    id: str
    name: str
    settings: ProviderChange  # without keys
    keys: tuple[str, ...] = field(default=(), repr=False)
    disabled_keys: tuple[str, ...] = field(default=(), repr=False)
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Target:
    model: str
    provider: str
    upstream_model: str
    kind: str = "chat"
    like: str | None = None
    format: str | None = None
    body: Json | None = None
    order: tuple[int, ...] = ()  # the lowest is tried first
    weight: int = 1
    prices: PriceChange = NO_PRICE
    limits: Mapping[str, int] = field(default_factory=dict)  # the context window and the output limit

    @property
    def id(self) -> str:
        return f"{self.provider} {self.model} {self.upstream_model}"


@dataclass(frozen=True, kw_only=True)
class Group:
    name: str
    multiplier: int = 1_000_000
    allows: Mapping[str, int | None] = field(default_factory=dict)
    first_of: tuple[str, ...] = ()
    is_default: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    id: str
    terms: Terms
    group: str | None
    on_sale: bool


class Subscription(Struct, frozen=True, kw_only=True):
    id: str
    account: str
    plan: str
    group: str | None
    terms: Terms  # its term runs from the start of its present window
    starts_at: float
    used: int  # in that window


@dataclass(kw_only=True)
class Site:
    program: str
    marks: list[str] = field(default_factory=list)  # digests of secrets, oldest first. No other site shares one
    name: str = ""
    notice: str = ""
    has_accounts: bool = True  # otherwise they were not read, so one that is missing has not been deleted
    accounts: list[Account] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    codes: list[Code] = field(default_factory=list)
    providers: list[Provider] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    subscriptions: list[Subscription] = field(default_factory=list)


class NotCarriedError(Exception):
    """Why one thing cannot be carried exactly. It goes into the report, so it holds no secret."""


def exact_prices(base: Dollars, tiers: Mapping[int, Dollars] | None = None) -> PriceChange:
    """Prices to which the catalog adds nothing. `tiers` are by the prompt size above which they apply."""
    long_context = {above: in_nanos(tier) for above, tier in (tiers or {}).items()}
    return PriceChange(units=in_nanos(base), long_context=long_context or None, catalog_prices=False)


def in_nanos(prices: Dollars) -> dict[str, int]:
    if not all(0 <= price <= MAX_PRICE_DOLLARS for price in prices.values()):
        raise NotCarriedError(f"its price is below 0 or above ${MAX_PRICE_DOLLARS:,}")
    return {unit: round(price * money.NANO) for unit, price in prices.items()}
