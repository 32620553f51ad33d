"""The first schema. Its tables are frozen copies: later changes to models.py must not reach them."""

from typing import Any

from peewee import (
    AutoField,
    BigAutoField,
    BigIntegerField,
    BooleanField,
    CompositeKey,
    Database,
    DoubleField,
    ForeignKeyField,
    IntegerField,
    Model,
    SqliteDatabase,
    TextField,
)

PREFIXES = (
    ("claude-", "anthropic"),
    *((prefix, "openai") for prefix in ("gpt-", "o1", "o3", "o4", "codex")),
    ("deepseek-", "siliconflow"),
    ("deepseek-", "deepseek"),
    ("gemini-", "google"),
)
SQLITE_APPEND_ONLY = tuple(
    f"""CREATE TRIGGER ledger_refuses_{change} BEFORE {change} ON credit_transactions
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"""
    for change in ("update", "delete")
)
POSTGRES_APPEND_ONLY = (
    """CREATE OR REPLACE FUNCTION ledger_refuses() RETURNS trigger LANGUAGE plpgsql
       AS 'BEGIN RAISE integrity_constraint_violation USING MESSAGE = ''the ledger is append-only''; END'""",
    """CREATE TRIGGER ledger_refuses BEFORE UPDATE OR DELETE OR TRUNCATE ON credit_transactions
       EXECUTE FUNCTION ledger_refuses()""",
)


def up(migrator: Any, db: Database) -> None:
    on_sqlite = isinstance(db, SqliteDatabase)

    class Table(Model):
        class Meta:
            database = db

    class Version(Table):
        id = IntegerField(primary_key=True)
        config = BigIntegerField()
        health = BigIntegerField()

        class Meta:
            table_name = "versions"

    class Setting(Table):
        name = TextField(primary_key=True)
        value = TextField()

        class Meta:
            table_name = "settings"

    class Group(Table):
        id = AutoField()
        name = TextField()
        folded = TextField(unique=True)
        multiplier = BigIntegerField()

        class Meta:
            table_name = "user_groups"

    class Spender(Table):
        limits = TextField(null=True)
        expires_at = DoubleField(null=True)
        spent_total = BigIntegerField()
        spent_month = BigIntegerField()
        spent_day = BigIntegerField()
        charged_at = DoubleField()

    class User(Spender):
        id = AutoField()
        name = TextField()
        folded = TextField(unique=True)
        enabled = BooleanField()
        unlimited = BooleanField()
        balance = BigIntegerField()
        group = ForeignKeyField(Group, null=True)
        is_admin = BooleanField()
        password_hash = TextField(null=True)
        login_epoch = IntegerField()
        created_at = DoubleField()

        class Meta:
            table_name = "users"

    class ApiKey(Spender):
        id = AutoField()
        user = ForeignKeyField(User, on_delete="CASCADE")
        name = TextField()
        digest = TextField(unique=True)
        hint = TextField()
        enabled = BooleanField()
        revoked = BooleanField()
        created_at = DoubleField()

        class Meta:
            table_name = "api_keys"

    class Provider(Table):
        id = AutoField()
        name = TextField()
        folded = TextField(unique=True)

        issuer = TextField()
        enabled = BooleanField()
        preset = TextField(null=True)
        base_url = TextField()
        format = TextField()
        urls = TextField()
        stream_usage = TextField()
        connect_timeout = DoubleField(null=True)
        idle_timeout = DoubleField(null=True)
        private = TextField(null=True)
        prices = TextField()
        flags = TextField()
        catalog_pin = TextField(null=True)
        catalog_entry = TextField(null=True)
        catalog_why = TextField(null=True)
        created_at = DoubleField()

        class Meta:
            table_name = "providers"

    class ProviderKey(Table):
        id = AutoField()
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        secret = TextField()
        hint = TextField()
        enabled = BooleanField()
        created_at = DoubleField()

        class Meta:
            table_name = "provider_keys"

    class KeyRest(Table):
        id = AutoField()
        key = ForeignKeyField(ProviderKey, on_delete="CASCADE")
        model = TextField()
        reason = TextField()
        detail = TextField()
        until = DoubleField()
        firm = BooleanField()

        class Meta:
            table_name = "key_rests"
            indexes = ((("key", "model"), True),)

    class Mapping(Table):
        id = AutoField()
        name = TextField(unique=True)
        kind = TextField()
        enabled = BooleanField()
        is_default = BooleanField()
        alias_of = TextField(null=True)
        web_search = BooleanField()
        created_at = DoubleField()

        class Meta:
            table_name = "mappings"

    class MappingTarget(Table):
        id = AutoField()
        mapping = ForeignKeyField(Mapping, on_delete="CASCADE")
        provider = ForeignKeyField(Provider)
        upstream_model = TextField(null=True)
        format = TextField(null=True)
        priority = IntegerField()
        weight = IntegerField()
        prices = TextField()
        flags = TextField()

        class Meta:
            table_name = "mapping_targets"

    class PrefixRule(Table):
        id = AutoField()
        prefix = TextField()
        provider = TextField()

        class Meta:
            table_name = "prefix_rules"
            indexes = ((("prefix", "provider"), True),)

    class CatalogRoute(Table):
        id = AutoField()
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        model = TextField()
        kind = TextField()
        format = TextField()
        endpoint = TextField(null=True)
        host_matched = BooleanField()
        facts = TextField()

        class Meta:
            table_name = "catalog_routes"

    class Hold(Table):
        id = TextField(primary_key=True)
        user = ForeignKeyField(User, on_delete="CASCADE")
        key_id = IntegerField()
        model = TextField()
        amount = BigIntegerField()
        created_at = DoubleField()
        expires_at = DoubleField()

        class Meta:
            table_name = "holds"

    class Rate(Table):
        owner = TextField()
        second = BigIntegerField()
        until = DoubleField()
        requests = IntegerField()
        tokens = BigIntegerField()

        class Meta:
            table_name = "rates"
            primary_key = CompositeKey("owner", "second")
            without_rowid = on_sqlite

    class Counted(Table):
        input = BigIntegerField()
        cache_read = BigIntegerField()
        cache_write = BigIntegerField()
        cache_write_long = BigIntegerField()
        output = BigIntegerField()
        searches = BigIntegerField()
        upstream_cost = BigIntegerField()

    class CreditTransaction(Counted):
        id = BigAutoField()
        reference = TextField(unique=True)
        user = ForeignKeyField(User, index=False)
        kind = TextField()
        amount = BigIntegerField()
        created_at = DoubleField()
        note = TextField(null=True)
        estimated = BooleanField()
        key_id = IntegerField(null=True)
        model = TextField(null=True)
        prices = TextField(null=True)

        class Meta:
            table_name = "credit_transactions"
            indexes = ((("user", "id", "kind", "amount"), False),)

    class RequestLog(Counted):
        id = TextField(primary_key=True)
        created_at = DoubleField()
        user = ForeignKeyField(User, on_delete="CASCADE", index=False)
        key_id = IntegerField()
        model = TextField()
        billed_model = TextField()
        served_model = TextField(null=True)
        provider = TextField(null=True)
        route = TextField(null=True)
        client_format = TextField(null=True)
        upstream_format = TextField(null=True)
        stream = BooleanField()
        outcome = TextField()
        status = IntegerField(null=True)
        error = TextField(null=True)
        cost = BigIntegerField()
        estimated = BooleanField()
        context_window = IntegerField(null=True)
        first_token_ms = IntegerField(null=True)
        duration_ms = IntegerField(null=True)
        dropped = TextField()
        attempts = TextField()

        class Meta:
            table_name = "request_log"

            indexes = (
                (("id", "outcome", "billed_model", "provider"), False),
                (("user", "id", "key_id", "outcome", "billed_model", "provider"), False),
            )

    class Rollup(Counted):
        level = IntegerField()
        user_id = IntegerField()
        start = BigIntegerField()
        key_id = IntegerField()
        model = TextField()
        requests = BigIntegerField()
        errors = BigIntegerField()
        refused = BigIntegerField()
        cost = BigIntegerField()
        timed = BigIntegerField()
        first_token_ms = BigIntegerField()

        class Meta:
            table_name = "rollups"
            primary_key = CompositeKey("level", "user_id", "start", "key_id", "model")
            without_rowid = on_sqlite

    class Order(Table):
        id = TextField(primary_key=True)
        user = ForeignKeyField(User)
        via = TextField()
        method = TextField(null=True)
        amount = BigIntegerField()
        price = BigIntegerField()
        currency = TextField()
        merchant = TextField(null=True)
        state = TextField(index=True)
        link = TextField(null=True)
        processor_id = TextField(null=True, index=True)
        payment_id = TextField(null=True, index=True)
        reversed = BigIntegerField()
        details = TextField()
        created_at = DoubleField()
        paid_at = DoubleField(null=True)
        next_poll_at = DoubleField(null=True, index=True)

        class Meta:
            table_name = "orders"

    class Code(Table):
        id = AutoField()
        kind = TextField()
        digest = TextField(unique=True)
        hint = TextField()
        amount = BigIntegerField()
        note = TextField(null=True)
        revoked = BooleanField()
        created_at = DoubleField()
        expires_at = DoubleField(null=True)
        used_by = ForeignKeyField(User, null=True, on_delete="SET NULL")
        used_at = DoubleField(null=True)

        class Meta:
            table_name = "codes"

    class AuditEvent(Table):
        id = BigAutoField()
        created_at = DoubleField()
        actor = TextField()
        action = TextField()
        subject = TextField()
        detail = TextField()

        class Meta:
            table_name = "audit_events"

    class Throttle(Table):
        name = TextField(primary_key=True)
        count = IntegerField()
        until = DoubleField(index=True)

        class Meta:
            table_name = "throttles"

    class Memo(Table):
        id = TextField(primary_key=True)
        value = TextField()
        expires_at = DoubleField(index=True)

        class Meta:
            table_name = "memos"

    bases = (Table, Spender, Counted)
    db.create_tables([table for base in bases for table in base.__subclasses__() if table not in bases])
    for statement in SQLITE_APPEND_ONLY if on_sqlite else POSTGRES_APPEND_ONLY:
        db.execute_sql(statement)
    Version.create(id=1, config=1, health=1)
    for prefix, provider in PREFIXES:
        PrefixRule.create(prefix=prefix, provider=provider)
