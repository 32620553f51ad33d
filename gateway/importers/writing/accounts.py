"""Storing a site's accounts, with their balances and the names under which they sign in."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from peewee import chunked

from gateway import store
from gateway.accounts import login
from gateway.base import inputs
from gateway.billing import ledger, money
from gateway.billing.limits import Limits
from gateway.importers.report import Progress, Report, Topic
from gateway.importers.site import Account, Site, Spender
from gateway.importers.writing import bulk, names
from gateway.importers.writing.records import Record, Records, state_of
from gateway.services.first_start import OWNER
from models import LoginName, User

ACCOUNTS = "accounts"
LINK_DAYS = 30
PROGRESS_STEP = 10_000
# Operators give themselves billions to stand for "unlimited". The sum of all balances must stay inside 64 bits.
_MOST, _MOST_IN_ALL, _LARGE = (dollars * money.NANO for dollars in (money.MAX_DOLLARS, 5 * 10**9, 10**6))
_CATCH_UP_NOTE = "change at the old site since its import"


class Link(NamedTuple):
    name: str
    email: str
    url: str


class _State(NamedTuple):
    """A digest of each part of an account that a later import treats in its own way."""

    name: str
    password: str
    role: str
    rest: str


def add(
    site: Site, group_ids: Mapping[str, int], records: Records, report: Report, progress: Progress
) -> tuple[dict[str, int], list[Link]]:
    """Store a site's accounts. Returns the new id for each old one, and password links for those that need one."""
    known = records.of(ACCOUNTS)
    new = [account for account in site.accounts if account.id not in known]
    ids, links = _catch_up(site, known, records, report)
    total = sum(abs(balance) for (balance,) in store.rows("SELECT balance FROM users"))
    free_names = names.free("users", [account.name for account in new], "user", [OWNER])
    for step, batch in enumerate(chunked(zip(new, free_names, strict=True), PROGRESS_STEP)):
        user_ids = bulk.insert(User, (_row(account, name, group_ids) for account, name in batch))
        stored = [(account, name, user_id) for (account, name), user_id in zip(batch, user_ids, strict=True)]
        for account, name, user_id in stored:
            ids[account.id], balance = user_id, _within(account.balance, _MOST)
            if total + abs(balance) > _MOST_IN_ALL:
                balance = _within(balance, _LARGE)
            if balance != account.balance:
                report.note(Topic.BALANCE, name, f"${money.show(account.balance)} became ${money.show(balance)}")
            total += abs(balance)
            _post(user_id, balance, f"import:{user_id}", ledger.OPENING_NOTE, report)
            if name != account.name:
                report.note(Topic.RENAMED, f"account {account.name}", f"is now {name}")
            if account.needs_link:
                links.append(_link(account, name, user_id))
        _add_login_names(stored)
        records.add(ACCOUNTS, ((account.id, _record(account, user_id)) for account, _, user_id in stored))
        progress(f"Stored {step * PROGRESS_STEP + len(batch):,} of {len(new):,} accounts.")
    return ids, links


def spender_row(spender: Spender, group_ids: Mapping[str, int]) -> dict[str, object]:
    """The columns that accounts and keys share."""
    limits = spender.limits or Limits()
    row: dict[str, object] = {
        "enabled": spender.enabled,
        "group": group_ids[spender.group] if spender.group else None,
        "limits": None if limits == Limits() else msgspec.json.encode(limits).decode(),
        "expires_at": spender.expires_at,
        "spent_total": spender.spent,
    }
    if limits.daily_spend is not None or limits.monthly_spend is not None:
        row |= {"spent_day": spender.spent, "spent_month": spender.spent, "charged_at": time.time()}
    return row | {"created_at": spender.created_at} if spender.created_at else row


def _row(account: Account, name: str, group_ids: Mapping[str, int]) -> dict[str, object]:
    return spender_row(account, group_ids) | {
        "name": name,
        "folded": inputs.fold(name),
        "password_hash": account.password_hash,
        "is_admin": account.is_admin,
        "unlimited": account.unlimited,
        "plan_overflow": account.plan_overflow,
    }


def _add_login_names(stored: Sequence[tuple[Account, str, int]]) -> None:
    rows = {
        (folded, user_id): {"folded": folded, "name": other, "user": user_id}
        for account, name, user_id in stored
        for other in (account.email, account.name)
        if other != name and 0 < len(folded := inputs.fold(other)) <= inputs.MAX_NAME
    }
    bulk.insert(LoginName, rows.values())


def _link(account: Account, name: str, user_id: int) -> Link:
    return Link(name, account.email, login.new_password_link(User(id=user_id), LINK_DAYS))


def _catch_up(
    site: Site, known: dict[str, Record], records: Records, report: Report
) -> tuple[dict[str, int], list[Link]]:
    """Post what each balance has moved by at the old site, and end the accounts, passwords and roles that it ended."""
    ids, links, present = {}, [], dict(store.rows("SELECT id, name FROM users")) if known else {}
    listed = {account.id: account for account in site.accounts} if known else {}
    for old_id, before in known.items():
        account, name = listed.get(old_id), present.get(before.new_id)
        if name is None or (account is None and not site.has_accounts):
            continue
        now = _record(account, before.new_id) if account else before._replace(live=False)
        old, new = _State(*before.state.split()), _State(*now.state.split())
        # SQLite gives a deleted last row's id to the next account.
        if account and new.name != old.name and not (account.password_hash and new.password == old.password):
            report.note(Topic.CHANGED, f"account {name}", f"its id is now that of {account.name}, which was left out")
            continue
        ids[old_id], has_ended = before.new_id, before.live and not now.live
        if has_ended:
            login.expire_tickets(User(id=before.new_id))
            User.update(enabled=False).where(User.id == before.new_id).execute()
            report.note(Topic.ENDED, f"account {name}", "disabled")
        if account and new.password != old.password:
            login.expire_tickets(User(id=before.new_id), password_hash=account.password_hash)
            links += [_link(account, name, before.new_id)] if account.needs_link else []
            old = old._replace(password=new.password)
            report.note(Topic.ENDED, f"account {name}", "its earlier password")
        if account and new.role != old.role and not account.is_admin:
            User.update(is_admin=False).where(User.id == before.new_id).execute()
            old = old._replace(role=new.role)
            report.note(Topic.ENDED, f"account {name}", "its role as an administrator")
        reference = f"import:{before.new_id}:{secrets.token_hex(8)}"
        _post(before.new_id, _within(now.amount - before.amount, _MOST), reference, _CATCH_UP_NOTE, report)
        after = now if has_ended else before._replace(amount=now.amount, state=" ".join(old))
        if after != before:
            records.update(ACCOUNTS, old_id, after)
        records.compare(ACCOUNTS, after, now.state, f"account {name}")
    return ids, links


def _record(account: Account, user_id: int) -> Record:
    rest = replace(account, password_hash=None, needs_link=False, is_admin=False, balance=0, spent=0)
    parts = (account.name, account.password_hash, account.is_admin, rest)
    return Record(user_id, " ".join(map(state_of, parts)), _within(account.balance, _MOST), account.enabled)


def _post(user_id: int, amount: int, reference: str, note: str, report: Report) -> None:
    if amount:
        ledger.post(user_id, amount, "credit" if amount > 0 else "debit", reference, note)
        report.balance += amount


def _within(amount: int, most: int) -> int:
    return min(max(amount, -most), most)
