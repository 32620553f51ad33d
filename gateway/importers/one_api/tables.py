"""The columns of one-api's and new-api's tables that an import reads. Money is in quota, and times are Unix seconds."""

from typing import Any

from gateway.importers.databases import Row

ON = 1  # the status of whatever works


class Option(Row, frozen=True, kw_only=True):
    TABLE = "options"
    NEEDED = ("key", "value")
    key: str = ""
    value: str = ""


class Numbered(Row, frozen=True, kw_only=True):
    id: int
    deleted_at: Any = None  # if it is set, the row is deleted whatever its status says


class User(Numbered, frozen=True, kw_only=True):
    TABLE = "users"
    NEEDED = ("id", "username", "password", "role", "status", "quota", "group")
    username: str = ""
    password: str = ""
    email: str = ""
    role: int = 1
    status: int = 0
    quota: int = 0
    used_quota: int = 0
    aff_quota: int = 0
    group: str = ""
    setting: str = ""
    created_at: Any = None


class SecondFactor(Numbered, frozen=True, kw_only=True):
    TABLE = "two_fas"
    NEEDED = ("id", "user_id", "is_enabled")
    user_id: int = 0
    is_enabled: bool = False


class Token(Numbered, frozen=True, kw_only=True):
    TABLE = "tokens"
    NEEDED = ("id", "user_id", "key", "status", "expired_time", "remain_quota", "unlimited_quota")
    user_id: int = 0
    key: str = ""
    name: str = ""
    status: int = 0
    created_time: int = 0
    expired_time: int = -1
    remain_quota: int = 0
    used_quota: int = 0
    unlimited_quota: bool = False
    model_limits_enabled: bool = False
    model_limits: str = ""
    allow_ips: str = ""
    group: str = ""
    auto_groups: str = ""
    models: str = ""  # one-api's, as is the next
    subnet: str = ""


class Channel(Numbered, frozen=True, kw_only=True):
    TABLE = "channels"
    NEEDED = ("id", "type", "key", "status", "models", "group")
    type: int = 0
    name: str = ""
    key: str = ""
    base_url: str = ""
    status: int = 0
    models: str = ""
    group: str = ""
    model_mapping: str = ""
    priority: int = 0
    weight: int = 0
    other: str = ""
    created_time: int = 0
    open_ai_organization: str = ""
    param_override: str = ""
    header_override: str = ""
    status_code_mapping: str = ""
    channel_info: str = ""
    setting: str = ""
    settings: str = ""
    config: str = ""  # one-api's, as is the next
    system_prompt: str = ""


class Redemption(Numbered, frozen=True, kw_only=True):
    TABLE = "redemptions"
    NEEDED = ("id", "key", "status", "quota")
    key: str = ""
    name: str = ""
    status: int = 0
    quota: int = 0
    expired_time: int = 0


class Plan(Numbered, frozen=True, kw_only=True):
    TABLE = "subscription_plans"
    NEEDED = ("id", "title", "price_amount", "total_amount")
    title: str = ""
    price_amount: float = 0
    currency: str = "USD"
    duration_unit: str = "month"
    duration_value: int = 1
    custom_seconds: int = 0
    total_amount: int = 0
    quota_reset_period: str = "never"
    quota_reset_custom_seconds: int = 0
    allow_wallet_overflow: bool = True
    allow_balance_pay: bool = True
    max_purchase_per_user: int = 0
    upgrade_group: str = ""
    enabled: bool = False


class Subscription(Numbered, frozen=True, kw_only=True):
    TABLE = "user_subscriptions"
    NEEDED = ("id", "user_id", "amount_total", "amount_used", "end_time", "status")
    user_id: int = 0
    plan_id: int = 0
    amount_total: int = 0
    amount_used: int = 0
    start_time: int = 0
    end_time: int = 0
    status: str = ""
    next_reset_time: int = 0
    allow_wallet_overflow: bool = True
    upgrade_group: str = ""
    downgrade_group: str = ""
    prev_user_group: str = ""


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
