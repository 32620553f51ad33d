"""The tables. Money is in nano-dollars; times are seconds since the epoch."""

import time
from typing import Self

from peewee import (
    AutoField,
    BigAutoField,
    BigIntegerField,
    BooleanField,
    CompositeKey,
    DatabaseProxy,
    DoubleField,
    ForeignKeyField,
    IntegerField,
    Model,
    TextField,
)

from gateway.base import inputs

database = DatabaseProxy()


class Table(Model):
    class Meta:
        database = database
        only_save_dirty = True


class Named(Table):
    """A table whose unique column `folded` holds each row's name without letter case."""

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The row of this name, in any letter case."""
        return cls.get_or_none(folded=inputs.fold(name))


class Version(Table):
    """One row. Workers rebuild what they have cached when a number moves."""

    id = IntegerField(primary_key=True)
    config = BigIntegerField()
    health = BigIntegerField()

    class Meta:
        table_name = "versions"


class Setting(Table):
    name = TextField(primary_key=True)
    value = TextField()  # JSON

    class Meta:
        table_name = "settings"


class Group(Named):
    id = AutoField()
    name = TextField()
    folded = TextField(unique=True)
    multiplier = BigIntegerField()  # of every price, in millionths
    providers = TextField(null=True)  # JSON: the ids of the only ones that serve it
    models = TextField(null=True)  # JSON: the only names that it serves
    allows = TextField(default="{}")  # JSON: the id of a group for its users' keys -> a special multiplier or null
    first_of = TextField(default="[]")  # JSON: the ids of groups, of which the first that has a model serves it
    is_default = BooleanField(default=False)  # it holds the users who have no group

    class Meta:
        table_name = "user_groups"


class Spender(Table):
    """Limits, and running totals to check them against without reading the ledger."""

    limits = TextField(null=True)  # JSON
    expires_at = DoubleField(null=True)
    spent_total = BigIntegerField(default=0)
    spent_month = BigIntegerField(default=0)  # in the UTC month of `charged_at`
    spent_day = BigIntegerField(default=0)  # on its day
    charged_at = DoubleField(default=0)


class User(Spender, Named):
    id = AutoField()
    name = TextField()
    folded = TextField(unique=True)  # the name without letter case
    enabled = BooleanField(default=True)
    unlimited = BooleanField(default=False)
    balance = BigIntegerField(default=0)
    group = ForeignKeyField(Group, null=True)
    group_id: int | None
    is_admin = BooleanField(default=False)
    password_hash = TextField(null=True)  # with none, the account cannot sign in to the console
    login_epoch = IntegerField(default=0)  # raising it ends every login
    link_digest = TextField(null=True, unique=True)  # of a one-time link that sets the password
    link_expires_at = DoubleField(null=True)
    plans_until = DoubleField(default=0)  # when the last subscription ends, so that most requests look for none
    plan_overflow = BooleanField(default=True)  # the balance pays once an allowance is spent
    created_at = DoubleField(default=time.time)

    class Meta:
        table_name = "users"


class LoginName(Table):
    """Another name under which an imported account signs in: its e-mail address, or an old name that was taken."""

    user = ForeignKeyField(User, on_delete="CASCADE", index=False)
    folded = TextField(index=True)  # several accounts may share one
    name = TextField()

    class Meta:
        table_name = "login_names"
        primary_key = CompositeKey("user", "folded")


class ApiKey(Spender):
    """A revoked key keeps its row, because old charges name it."""

    id = AutoField()
    user = ForeignKeyField(User, on_delete="CASCADE")
    name = TextField(default="")
    digest = TextField(unique=True)
    hint = TextField()
    group = ForeignKeyField(Group, null=True, column_name="chosen_group_id")  # with none, it follows its user's
    addresses = TextField(null=True)  # the only ones that it may be used from, with commas between them
    enabled = BooleanField(default=True)
    locked = BooleanField(default=False)  # the operator disabled it, so its owner cannot enable it
    locked_limits = TextField(default="")  # the names of those that the operator set, with spaces between them
    revoked = BooleanField(default=False)
    capture_until = DoubleField(null=True)
    created_at = DoubleField(default=time.time)

    class Meta:
        table_name = "api_keys"


class Provider(Named):
    id = AutoField()
    name = TextField()
    folded = TextField(unique=True)
    # Names this provider in reasoning state. Unlike the id it is never reused, and unlike the name it never changes.
    issuer = TextField()
    enabled = BooleanField(default=True)
    preset = TextField(null=True)
    base_url = TextField()
    format = TextField(default="auto")
    urls = TextField(default="{}")  # JSON: format -> URL
    stream_usage = TextField(default="auto")
    connect_timeout = DoubleField(null=True)
    idle_timeout = DoubleField(null=True)
    first_byte_timeout = DoubleField(null=True)
    private = TextField(null=True)  # encrypted JSON: extra headers and the proxy
    prices = TextField(default="{}")  # JSON, the fallback for its models
    flags = TextField(default="{}")  # JSON profile flags
    body = TextField(null=True)  # a JSON merge patch for each request
    catalog_pin = TextField(null=True)
    catalog_entry = TextField(null=True)
    catalog_why = TextField(null=True)
    created_at = DoubleField(default=time.time)

    class Meta:
        table_name = "providers"


class ProviderKey(Table):
    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    secret = TextField()  # encrypted
    hint = TextField()
    enabled = BooleanField(default=True)
    created_at = DoubleField(default=time.time)

    class Meta:
        table_name = "provider_keys"


class KeyRest(Table):
    """A key's cooldown, for one upstream model or, with an empty name, for all."""

    id = AutoField()
    key = ForeignKeyField(ProviderKey, on_delete="CASCADE")
    model = TextField()
    reason = TextField()
    detail = TextField()
    until = DoubleField()
    firm = BooleanField()  # the vendor named the wait, so not even a last resort may cut it short

    class Meta:
        table_name = "key_rests"
        indexes = ((("key", "model"), True),)


class Breaker(Table):
    """The recent failures of a provider's host, or of one of its models in one format. A healthy one has no row."""

    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    host = TextField()  # empty for a model, as the next two are for a host
    model = TextField()
    format = TextField()
    failures = IntegerField()
    account_id = BigIntegerField(null=True)  # set if all of the failures were this account's
    detail = TextField()
    retry_at = DoubleField()  # when a trial is due; 0 while it is closed
    expires_at = DoubleField()

    class Meta:
        table_name = "breakers"
        indexes = ((("provider", "host", "model", "format"), True),)


class Mapping(Table):
    """A model name that clients may ask for. It has targets, or is an alias."""

    id = AutoField()
    name = TextField(unique=True)
    kind = TextField(default="chat")
    enabled = BooleanField(default=True)
    is_default = BooleanField(default=False)
    alias_of = TextField(null=True)
    web_search = BooleanField(default=False)
    created_at = DoubleField(default=time.time)

    class Meta:
        table_name = "mappings"


class MappingTarget(Table):
    id = AutoField()
    mapping = ForeignKeyField(Mapping, on_delete="CASCADE")
    provider = ForeignKeyField(Provider)
    upstream_model = TextField(null=True)
    like_model = TextField(null=True)  # the catalog's model that a deployment stands for
    body = TextField(null=True)  # a JSON merge patch, applied after the provider's
    format = TextField(null=True)
    priority = IntegerField(default=1)
    weight = IntegerField(default=1)
    prices = TextField(default="{}")
    flags = TextField(default="{}")

    class Meta:
        table_name = "mapping_targets"


class PrefixRule(Table):
    """Among rules with one prefix, the oldest whose provider has an active key wins."""

    id = AutoField()
    prefix = TextField()
    provider = TextField()  # a folded name; the provider need not exist yet

    class Meta:
        table_name = "prefix_rules"
        indexes = ((("prefix", "provider"), True),)


class CatalogRoute(Table):
    """What the catalog says of one model at one provider, stored so that no request reads the catalog."""

    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    model = TextField()
    kind = TextField()
    format = TextField()
    endpoint = TextField(null=True)
    host_matched = BooleanField()
    facts = TextField()  # JSON: limits, flags, reasoning options and prices
    entry = TextField(null=True)
    entry_rank = IntegerField(default=0)  # 0 for the entry that fits the provider best

    class Meta:
        table_name = "catalog_routes"


class CatalogName(Table):
    """What the catalog says of a model wherever it is hosted."""

    id = AutoField()
    name = TextField()  # in the form in which hosts' spellings agree
    model = TextField()
    kind = TextField()
    format = TextField()
    facts = TextField()  # JSON, from its maker's entry
    entry = TextField(null=True)  # its maker's, if that is known

    class Meta:
        table_name = "catalog_names"


class ChatFallback(Table):
    """A model that a provider is sent as Chat, although the catalog suggests another format."""

    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    model = TextField()  # folded
    guessed = TextField(null=True)  # the format that had no route; none if an upgrade kept Chat

    class Meta:
        table_name = "chat_fallbacks"
        indexes = ((("provider", "model"), True),)


class RefusedHint(Table):
    """An optional part of a request that a target has refused, and is no longer sent."""

    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    model = TextField()
    format = TextField()
    hint = TextField()
    request_id = TextField()  # of the request that met the refusal

    class Meta:
        table_name = "refused_hints"
        indexes = ((("provider", "model", "format", "hint"), True),)


class KeptPrice(Table):
    """A catalog price that was in force before an upgrade, and that the catalog would no longer give this provider."""

    id = AutoField()
    provider = ForeignKeyField(Provider, on_delete="CASCADE")
    model = TextField()
    prices = TextField()  # JSON

    class Meta:
        table_name = "kept_prices"


class Hold(Table):
    id = TextField(primary_key=True)  # the request's
    user = ForeignKeyField(User, on_delete="CASCADE")
    key_id = IntegerField()
    model = TextField()
    amount = BigIntegerField()
    created_at = DoubleField()
    expires_at = DoubleField()
    paid_by = TextField(default="balance")  # or plans, or both

    class Meta:
        table_name = "holds"


class Rate(Table):
    """One second's traffic of a user or key that has a limit by the minute."""

    owner = TextField()
    second = BigIntegerField()
    until = DoubleField()  # a minute after the last of that traffic
    requests = IntegerField()
    tokens = BigIntegerField()

    class Meta:
        table_name = "rates"
        primary_key = CompositeKey("owner", "second")


class Counted(Table):
    """Tokens by bucket."""

    input = BigIntegerField(default=0)
    cache_read = BigIntegerField(default=0)
    cache_write = BigIntegerField(default=0)
    cache_write_long = BigIntegerField(default=0)
    output = BigIntegerField(default=0)
    searches = BigIntegerField(default=0)
    upstream_cost = BigIntegerField(default=0)


class CreditTransaction(Counted):
    """The ledger. Append-only: a user's balance is the sum of their amounts."""

    id = BigAutoField()
    reference = TextField(unique=True)
    user = ForeignKeyField(User, index=False)
    kind = TextField()
    amount = BigIntegerField()
    created_at = DoubleField()
    note = TextField(null=True)
    estimated = BooleanField(default=False)
    key_id = IntegerField(null=True)
    model = TextField(null=True)
    prices = TextField(null=True)  # JSON, as applied
    lines = TextField(null=True)  # JSON: [unit, quantity, price] for each, if the bill has more than the columns
    allowance = BigIntegerField(default=0)  # the part of the bill that a plan paid, beside `amount`

    class Meta:
        table_name = "credit_transactions"
        indexes = ((("user", "id", "kind", "amount"), False),)


class RequestLog(Counted):
    id = TextField(primary_key=True)  # sorts by time
    created_at = DoubleField()
    user = ForeignKeyField(User, on_delete="CASCADE", index=False)
    key_id = IntegerField()
    model = TextField()
    billed_model = TextField(default="")  # the name that routing led to
    served_model = TextField(null=True)  # the upstream's name for it
    provider = TextField(null=True)
    route = TextField(null=True)
    client_format = TextField(null=True)
    upstream_format = TextField(null=True)
    stream = BooleanField(default=False)
    outcome = TextField()  # ok, failed, cancelled or refused
    status = IntegerField(null=True)
    error = TextField(null=True)
    error_message = TextField(null=True)  # JSON: the code and parameters of `error`, if the words are our own
    cost = BigIntegerField(default=0)
    estimated = BooleanField(default=False)
    context_window = IntegerField(null=True)
    first_token_ms = IntegerField(null=True)
    duration_ms = IntegerField(null=True)
    dropped = TextField(default="[]")
    output_limit = IntegerField(null=True)  # if credit lowered it
    unpriced = TextField(null=True)  # JSON: the units that were denied for want of a price, and the remedy
    attempts = TextField(default="[]")
    client_address = TextField(null=True)
    user_agent = TextField(null=True)
    client_request_id = TextField(null=True)
    reply_id = TextField(null=True)  # the id in the reply's body, if it does not follow from `id`

    class Meta:
        table_name = "request_log"
        # Any mix of filters is answered from one of these alone.
        indexes = (
            (("id", "outcome", "billed_model", "provider"), False),
            (("user", "id", "key_id", "outcome", "billed_model", "provider"), False),
        )


for _column in (RequestLog.client_request_id, RequestLog.reply_id):  # most rows have neither, and so cost no more
    RequestLog.add_index(_column, RequestLog.id, name=f"request_log_{_column.name}", where=_column.is_null(False))


class Capture(Table):
    """All that one request sent and received, kept for a few days at the operator's wish."""

    id = TextField(primary_key=True)  # the request's
    key = ForeignKeyField(ApiKey, on_delete="CASCADE", index=False)
    size = IntegerField()
    expires_at = DoubleField(index=True)
    value = TextField()  # compressed and encrypted

    class Meta:
        table_name = "captures"
        indexes = ((("key", "id", "size"), False),)


class Totals(Counted):
    """Running totals of the requests for one model in a period."""

    start = BigIntegerField()
    model = TextField()
    requests = BigIntegerField()
    errors = BigIntegerField()
    refused = BigIntegerField()
    cost = BigIntegerField()
    timed = BigIntegerField()  # requests that had a first token
    first_token_ms = BigIntegerField()
    own_cost = BigIntegerField(default=0)  # unlimited accounts' share of `cost`
    own_upstream_cost = BigIntegerField(default=0)
    plan_use = BigIntegerField(default=0)  # plans' share of `cost`
    plan_upstream_cost = BigIntegerField(default=0)


class Rollup(Totals):
    """Totals by customer. The level says which of the other four key columns are filled in."""

    level = IntegerField()
    user_id = IntegerField()
    key_id = IntegerField()

    class Meta:
        table_name = "rollups"
        primary_key = CompositeKey("level", "user_id", "start", "key_id", "model")


class UpstreamTotal(Totals):
    """An hour's totals at one upstream key. They outlive the key and its provider."""

    provider = TextField()
    upstream_key = IntegerField()
    upstream_model = TextField()
    known_margin = BigIntegerField()  # on metered accounts' requests whose upstream cost is known

    class Meta:
        table_name = "upstream_totals"
        primary_key = CompositeKey("start", "provider", "upstream_key", "model", "upstream_model")


class Order(Table):
    """A purchase of credit. What is credited comes from this row, never from a processor's notice."""

    id = TextField(primary_key=True)
    user = ForeignKeyField(User)
    via = TextField()  # epay or stripe
    method = TextField(null=True)  # EPay's alipay or wxpay
    amount = BigIntegerField()  # the credit
    price = BigIntegerField()  # what the payer pays, in the currency's minor units
    currency = TextField()
    merchant = TextField(null=True)  # the processor's account or mode when the order was made
    state = TextField(index=True)
    link = TextField(null=True)
    processor_id = TextField(null=True, index=True)  # EPay's trade number, or Stripe's session
    payment_id = TextField(null=True, index=True)  # Stripe's payment intent, which refunds and disputes name
    reversed = BigIntegerField(default=0)  # credit taken back
    details = TextField(default="{}")  # JSON
    created_at = DoubleField(default=time.time)
    paid_at = DoubleField(null=True)
    next_poll_at = DoubleField(null=True, index=True)

    class Meta:
        table_name = "orders"


class Code(Table):
    """A code that works once: for credit, or as an invitation. Only its digest is stored."""

    id = AutoField()
    kind = TextField()  # credit or invitation
    digest = TextField(unique=True)
    hint = TextField()
    amount = BigIntegerField(default=0)
    note = TextField(null=True)
    revoked = BooleanField(default=False)
    created_at = DoubleField(default=time.time)
    expires_at = DoubleField(null=True)
    used_by = ForeignKeyField(User, null=True, on_delete="SET NULL")
    used_at = DoubleField(null=True)

    class Meta:
        table_name = "codes"


class Plan(Named):
    """What is on offer. A change to it leaves the subscriptions that were already sold as they are."""

    id = AutoField()
    folded = TextField(unique=True)  # its name without letter case
    terms = TextField()  # JSON: the name, price, term, models and windows
    group = ForeignKeyField(Group, null=True, index=False)
    group_id: int | None
    enabled = BooleanField(default=True)

    class Meta:
        table_name = "plans"


class Subscription(Table):
    """One term of a plan for one user, with a copy of the terms that it was sold on."""

    id = AutoField()
    reference = TextField(unique=True)  # of the purchase or grant, so that it happens once
    user = ForeignKeyField(User, on_delete="CASCADE", index=False)
    plan = ForeignKeyField(Plan, null=True, on_delete="SET NULL", index=False)
    group = ForeignKeyField(Group, null=True, on_delete="SET NULL", index=False)
    user_id: int
    plan_id: int | None
    terms = TextField()
    price = BigIntegerField()  # what was paid
    refunded = BigIntegerField(default=0)
    refunds = IntegerField(default=0)  # how often `refunded` has changed
    revoked = BooleanField(default=False)
    used = BigIntegerField(default=0)  # the sum of its uses
    upstream_cost = BigIntegerField(default=0)
    created_at = DoubleField(default=time.time)
    starts_at = DoubleField()
    ends_at = DoubleField()

    class Meta:
        table_name = "subscriptions"
        indexes = ((("user", "ends_at"), False),)


class PlanWindow(Table):
    """The latest period of one of a subscription's windows."""

    subscription = ForeignKeyField(Subscription, on_delete="CASCADE", index=False)
    seconds = IntegerField()  # the window's length
    starts_at = DoubleField()
    used_before = BigIntegerField()  # the subscription's `used` when the period began

    class Meta:
        table_name = "plan_windows"
        primary_key = CompositeKey("subscription", "seconds")


class PlanUse(Table):
    """What a subscription paid of one bill. Append-only, like the ledger."""

    subscription = ForeignKeyField(Subscription, index=False)
    total = BigIntegerField()  # the subscription's `used` after it
    reference = TextField()  # the request's
    amount = BigIntegerField()
    created_at = DoubleField()

    class Meta:
        table_name = "plan_uses"
        primary_key = CompositeKey("subscription", "total")


class StoredRecord(Table):
    """A response or a conversation that the gateway keeps for an account."""

    id = TextField(primary_key=True)
    user = ForeignKeyField(User, on_delete="CASCADE")
    content = TextField()  # encrypted JSON
    size = BigIntegerField()
    last_input = TextField(null=True, index=True)  # the digests of the items that end its input and its history
    last_item = TextField(null=True, index=True)
    history_size = BigIntegerField()
    expires_at = DoubleField(index=True)

    class Meta:
        table_name = "stored_records"


class StoredItem(Table):
    """One item of a response's history, which names the item before it, or of a conversation."""

    id = BigAutoField()
    user = ForeignKeyField(User, on_delete="CASCADE")
    digest = TextField(unique=True)
    parent = TextField(null=True, index=True)
    conversation = ForeignKeyField(StoredRecord, null=True, on_delete="CASCADE")
    name = TextField(index=True)  # a digest of the account and the item's id
    content = TextField()  # encrypted
    size = BigIntegerField()

    class Meta:
        table_name = "stored_items"


class StoredTotal(Table):
    """The bytes of an account's stored records and items, which its quota limits."""

    user = ForeignKeyField(User, primary_key=True, on_delete="CASCADE")
    size = BigIntegerField()

    class Meta:
        table_name = "stored_totals"


class AuditEvent(Table):
    id = BigAutoField()
    created_at = DoubleField(default=time.time)
    actor = TextField()
    action = TextField()
    subject = TextField()
    detail = TextField()
    actor_id = IntegerField(null=True)  # of a user; none for a program, such as the command line
    renamed_to = TextField(null=True)  # the subject's present name, if it has changed since
    changes = TextField(null=True)  # JSON: [name, old value, new value] for each setting
    once = TextField(null=True, unique=True)  # names the form that made the change, so that a resend is refused

    class Meta:
        table_name = "audit_events"


class ImportedSite(Table):
    """Another gateway's site that has been imported."""

    id = AutoField()
    program = TextField()
    marks = TextField()  # JSON: digests of its secrets, by which it is known again

    class Meta:
        table_name = "imported_sites"


class ImportedRow(Table):
    """One thing that an import carried, as the old site last had it. It outlives what it was made into."""

    site = ForeignKeyField(ImportedSite, index=False)
    kind = TextField()
    old_id = TextField()
    new_id = BigIntegerField()
    state = TextField()  # a digest of its settings
    amount = BigIntegerField()  # an account's balance, or what a key or a subscription had used
    live = BooleanField()

    class Meta:
        table_name = "imported_rows"
        primary_key = CompositeKey("site", "kind", "old_id")


class Throttle(Table):
    """How often something has happened lately: failed logins, guesses at a code, or an alert."""

    name = TextField(primary_key=True)
    count = IntegerField()
    until = DoubleField(index=True)

    class Meta:
        table_name = "throttles"


class Memo(Table):
    """Encrypted reasoning state that a client cannot carry, and the key that a conversation has moved to."""

    id = TextField(primary_key=True)  # a digest of the account and what the memo is about
    value = TextField()
    expires_at = DoubleField(index=True)

    class Meta:
        table_name = "memos"
