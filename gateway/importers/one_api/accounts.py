"""A site's users, their keys, and the codes that they may still redeem."""

import json
import re
import time
from contextlib import suppress
from functools import cache

from gateway.accounts import addresses, keys, old_passwords
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.limits import Limits
from gateway.importers.databases import Database
from gateway.importers.one_api import groups, prices, tables
from gateway.importers.one_api.options import Options
from gateway.importers.one_api.tables import ON, Redemption, SecondFactor, Token, User
from gateway.importers.report import Report, Topic
from gateway.importers.site import Account, Code, Key, Site

_ONE_API_DELETED, _ADMIN = 3, 10
_KEY_STATES = {3: "expired", 4: "spent"}
_NEVER, _LAST_DATE = -1, 32_503_680_000  # the year 3000
_MOST = money.MAX_DOLLARS * money.NANO
_PREFERENCE = re.compile(r'"billing_preference"\s*:\s*"(\w+)"')


def read_users(site: Site, database: Database, options: Options, report: Report) -> None:
    guarded = {row.user_id for row in database.rows(SecondFactor) if row.is_enabled and row.deleted_at is None}
    subscribers = {subscription.account for subscription in site.subscriptions}
    for user in database.rows(User):
        name, balance = user.username, options.nanos(user.quota)
        if user.password:
            site.marks.append(keys.digest(f"mark {user.password}"))
        if user.deleted_at is not None or (user.status == _ONE_API_DELETED and not options.is_new_api):
            report.note(Topic.DEAD, f"account {name}", f"deleted, with ${money.show(balance)}; left out")
            continue
        enabled, no_password = user.status == ON, _why_no_password(user, user.id in guarded)
        if not enabled:
            report.note(Topic.DEAD, f"account {name}", "disabled" + "; it has no password here" * bool(no_password))
        elif no_password:
            report.note(Topic.LINK, name, no_password)
        if user.role >= _ADMIN:
            report.note(Topic.ADMINISTRATOR, name, "was root" if user.role > _ADMIN else "was an administrator")
        if user.aff_quota > 0:
            report.note(Topic.REFERRAL, name, f"${money.show(options.nanos(user.aff_quota))}")
        preference = found[1] if (found := _PREFERENCE.search(user.setting)) else ""
        if preference.startswith("wallet") and str(user.id) in subscribers:
            report.note(Topic.PLAN, f"account {name}", f"chose {preference}, but here a plan pays first")
        site.accounts.append(
            Account(
                id=str(user.id),
                name=name,
                email=user.email.strip(),
                enabled=enabled,
                group=user.group.strip() or groups.DEFAULT,
                password_hash=None if no_password else user.password,
                needs_link=enabled and bool(no_password),
                is_admin=user.role >= _ADMIN,
                balance=balance,
                spent=_spent(options, user.used_quota),
                plan_overflow=preference != "subscription_only",
                created_at=_moment(user.created_at),
            )
        )


def read_keys(site: Site, database: Database, options: Options, report: Report) -> None:
    owners, now = {account.id: account for account in site.accounts}, time.time()

    @cache
    def group_for(user_group: str, group: str, own_list: str) -> str | None:
        return groups.for_key(options, user_group, group, _names(own_list))

    for token in database.rows(Token):
        secret, owner = token.key.strip(), owners.get(str(token.user_id))
        title = f"key {token.id} ({token.name})" + (f" of {owner.name}" if owner else "")
        if secret:
            site.marks.append(keys.digest(f"mark {secret}"))
        # The old programs cut a key at its first dash, so a stored one with a dash never matched.
        if token.deleted_at is not None or owner is None or not secret or "-" in secret:
            why = "its account is gone" if owner is None else "deleted" if token.deleted_at else "not a usable key"
            report.note(Topic.DEAD, title, f"{why}; left out")
            continue
        group = group_for(owner.group, token.group, token.auto_groups) if token.group else None
        limits, allowed = _limits(token, options), _addresses(token, title, report)
        expires_at = None if token.expired_time == _NEVER else min(max(token.expired_time, 1), _LAST_DATE)
        has_expired = expires_at is not None and expires_at <= now
        if (why_off := _why_off(token, group, limits, allowed)) or has_expired:
            report.note(Topic.DEAD, title, why_off or "expired")
        site.keys.append(
            Key(
                id=str(token.id),
                account=owner.id,
                name=token.name,
                digest=keys.digest(f"sk-{secret}"),
                hint=f"sk-{secret[:4]}...{secret[-4:]}" if len(secret) >= 32 else "sk-...",
                # Its date alone stops an expired key, which may still ask for its usage.
                enabled=not why_off or (why_off == "expired" and has_expired),
                group=group,
                limits=limits,
                spent=_spent(options, token.used_quota),
                addresses=allowed,
                expires_at=expires_at,
                created_at=_moment(token.created_time),
            )
        )


def read_codes(site: Site, database: Database, options: Options, report: Report) -> None:
    now, dead = time.time(), 0
    for code in database.rows(Redemption):
        amount, expires_at = options.nanos(code.quota), min(code.expired_time, _LAST_DATE) or None
        if code.status != ON or code.deleted_at is not None or (expires_at or now) < now or not code.key.strip():
            dead += 1
        elif not 0 < amount <= _MOST:
            report.note(Topic.SETTING, f"code {code.id} ({code.name})", f"it is for ${money.show(amount)}")
        else:
            site.codes.append(
                Code(id=str(code.id), text=code.key, amount=amount, note=code.name, expires_at=expires_at)
            )
    if dead:
        report.note(Topic.DEAD, "redemption codes", f"{dead:,} were used, disabled, expired or deleted; left out")


def _why_no_password(user: User, has_second_factor: bool) -> str:
    if has_second_factor:
        return "it had a second factor, and its password alone must not open it"
    if not user.password:
        return "it signed in through another service"
    return "" if old_passwords.is_one(user.password) else "its password is stored in a form that is not known here"


def _why_off(token: Token, group: str | None, limits: Limits | None, allowed: tuple[str, ...] | None) -> str:
    """Why a key does not work, its date aside. Its status lags behind its quota."""
    if not token.unlimited_quota and token.remain_quota <= 0:
        return "spent"
    if token.group and group is None:
        return f"its owner may not use the group {token.group}"
    if limits and limits.models == ():
        return "its list of models is empty"
    if allowed == ():
        return "its list of addresses has no valid one"
    return "" if token.status == ON else _KEY_STATES.get(token.status, "disabled")


def _limits(token: Token, options: Options) -> Limits | None:
    cap = _spent(options, token.used_quota) + min(max(options.nanos(token.remain_quota), 0), _MOST)
    models = None
    if token.model_limits_enabled if options.is_new_api else token.models.strip():
        listed = tables.comma_list(token.model_limits if options.is_new_api else token.models)
        models = tuple(name for name in listed if "*" not in name or prices.PATTERNS.match(name))
    if token.unlimited_quota and models is None:
        return None
    return Limits(total_spend=None if token.unlimited_quota else min(cap, _MOST), models=models)


def _addresses(token: Token, title: str, report: Report) -> tuple[str, ...] | None:
    if not (pieces := re.findall(r"[^\s,]+", f"{token.allow_ips},{token.subnet}")):
        return None
    valid: list[str] = []
    for piece in pieces:
        with suppress(InputError):
            valid += addresses.parse(piece) or ()
    if len(valid) < len(pieces):
        report.note(Topic.KEY_LIMIT, title, "what was not an address or a range was left out of its list")
    return tuple(dict.fromkeys(valid))


def _names(text: str) -> list[str]:
    """A JSON list, or names with commas between them."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = tables.comma_list(text)
    return [str(name) for name in found] if isinstance(found, list | tuple) else []


def _spent(options: Options, quota: int) -> int:
    return min(max(options.nanos(quota), 0), _MOST // 2)


def _moment(value: object) -> float | None:
    return value if isinstance(value, int) and parsing.DAY < value < _LAST_DATE else None
