"""The rows of reports, as `--json` and the admin API give them. Money is dollars as text, and a time is ISO text."""

from typing import Any, NotRequired, TypedDict

from gateway.billing.limits import LimitsRow


class AccountRow(LimitsRow):
    id: int
    name: str
    balance: str
    held: str
    unlimited: bool
    enabled: bool
    is_admin: bool
    group: str | None
    multiplier: str
    created_at: str


class KeyRow(LimitsRow):
    id: int
    user: str
    user_id: int
    name: str
    hint: str
    state: str
    group: str | None  # None follows the user's
    addresses: list[str] | None  # None allows all
    capture_until: str | None  # while the operator captures its requests
    created_at: str


class UsageCounts(TypedDict):
    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    searches: int
    upstream_cost: NotRequired[str]  # not for customers


class BillLine(TypedDict):
    bucket: str  # the unit
    count: int  # of seconds, where the unit is a minute
    price: str
    amount: str


class Bill(TypedDict):
    prices: dict[str, Any] | None  # as applied, with any tier or multiplier that they came from
    bill: list[BillLine]
    rounding: str  # what brings the lines up to a whole nano-dollar
    allowance: str  # the part of the charge that plans paid


class EntryRow(UsageCounts, Bill):
    """An entry of the ledger."""

    id: int
    reference: str
    user: str
    kind: str
    amount: str
    created_at: str
    note: str | None
    estimated: bool
    key_id: int | None
    model: str | None
    request_id: str | None


class AttemptRow(TypedDict, total=False):
    model: str
    ms: int | None
    status: int | None
    kind: str | None  # of failure
    provider: str  # this and the rest are not for customers
    key: int
    error: str


class RequestRow(UsageCounts):
    id: str
    created_at: str
    user: str
    key_id: int
    model: str
    billed_model: str
    served_model: str | None
    provider: NotRequired[str | None]  # not for customers
    route: str | None
    client_format: str | None
    upstream_format: NotRequired[str | None]  # not for customers
    stream: bool | None
    outcome: str | None
    status: int | None
    error: str | None
    cost: str
    refunded_at: str | None
    estimated: bool
    context_window: int | None
    context_used: int
    first_token_ms: int | None
    duration_ms: int | None
    dropped: list[Any]
    attempts: list[AttemptRow]
    client_address: str | None
    user_agent: str | None
    client_request_id: str | None
    reply_id: str | None  # the upstream's id for the reply, where the client was given that
    output_limit: int | None  # if credit lowered it
    may_be_cut: bool  # by that limit
    unpriced: NotRequired[list[str]]  # the units that were denied for want of a price; not for customers
    remedy: NotRequired[str | None]  # the command that would allow them


class RequestWithBill(RequestRow, Bill):
    pruned: bool
    captured: bool


class TotalsRow(UsageCounts):
    """The sums of one group of requests. It has a label for each thing that they are grouped by."""

    user: NotRequired[str | None]
    key: NotRequired[int]
    model: NotRequired[str]
    day: NotRequired[str]
    hour: NotRequired[str]
    provider: NotRequired[str]
    upstream_key: NotRequired[int]
    upstream_model: NotRequired[str]
    requests: int
    errors: int
    refused: int
    cost: str
    plan_use: str  # the part of `cost` that plans paid
    revenue: NotRequired[str]  # `cost` less own use and plan use. This and the next three are not for customers
    own_upstream_cost: NotRequired[str]  # the part of `upstream_cost` that was unlimited accounts' own use
    plan_upstream_cost: NotRequired[str]  # the part that was plan use
    margin: NotRequired[str]  # revenue less the rest of the upstream cost
    first_token_ms: int | None
    cache_hit_rate: float | None


class SeriesPoint(TotalsRow):
    time: int  # the start of its day or hour, in seconds since the epoch
