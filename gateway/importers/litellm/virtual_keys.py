"""LiteLLM's master key, and the keys in its database. It has no balances, so each account is unlimited."""

import json
import re
from collections.abc import Mapping
from typing import Any

from gateway.accounts import key_spellings, keys, old_passwords
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.limits import Limits
from gateway.importers import databases
from gateway.importers.databases import Row
from gateway.importers.litellm.config import Config
from gateway.importers.report import Report, Topic
from gateway.importers.site import Account, Key, NotCarriedError, Site

MASTER = "master"  # the id of the master key
_OWNER = Account(id="proxy", name="litellm", unlimited=True)  # of the master key, and of keys that have no owner
_DAILY, _MONTHLY = ("1d", "24h", "daily"), ("30d", "1mo", "monthly")
_ALL_MODELS = {"all-proxy-models", "all-team-models", "*"}
_CONSOLE_TEAM = "litellm-dashboard"  # its keys are logins to LiteLLM's console
Names = Mapping[str, list[str]]


class Spender(Row, frozen=True, kw_only=True):
    spend: float = 0
    max_budget: float | None = None
    budget_duration: str = ""
    models: str = "[]"
    rpm_limit: int | None = None
    tpm_limit: int | None = None
    max_parallel_requests: int | None = None
    blocked: bool = False


class Token(Spender, frozen=True, kw_only=True):
    TABLE = "LiteLLM_VerificationToken"
    NEEDED = ("token", "spend", "max_budget", "expires", "models")
    token: str = ""
    key_name: str = ""
    key_alias: str = ""
    user_id: str = ""
    team_id: str = ""
    budget_id: str = ""
    expires: str = ""


class User(Spender, frozen=True, kw_only=True):
    TABLE = "LiteLLM_UserTable"
    NEEDED = ("user_id",)
    user_id: str = ""
    user_alias: str = ""
    user_email: str = ""
    password: str = ""


class Team(Spender, frozen=True, kw_only=True):
    TABLE = "LiteLLM_TeamTable"
    NEEDED = ("team_id",)
    team_id: str = ""
    team_alias: str = ""


def read_master(site: Site, file: Config, report: Report) -> None:
    """Carry the master key as an ordinary key. It goes on making calls, and gives no administrator's rights."""
    try:
        if given := file.resolved(file.section("general_settings").get("master_key")):
            digest = keys.digest(key_spellings.parse(str(given)))
            site.accounts.append(_OWNER)
            site.keys.append(Key(id=MASTER, account=_OWNER.id, name="master key", digest=digest, hint="sk-..."))
            report.note(Topic.SETTING, "the master key's powers", f"it only makes calls, for the account {_OWNER.name}")
    except NotCarriedError as error:
        report.note(Topic.SETTING, "the master key", error)
    except InputError:
        report.note(Topic.SETTING, "the master key", "it is short enough to guess. Make a key with `gateway key add`")


def read(site: Site, where: str, names: Names, report: Report) -> None:
    with databases.connect(where) as database:
        if Token.TABLE not in database.tables():
            raise databases.damaged(f"it has no table {Token.TABLE}")
        accounts = {account.id: account for account in site.accounts}
        for user in database.rows(User):
            password = user.password if old_passwords.is_one(user.password) else None
            name = user.user_alias or user.user_email or user.user_id
            more = {"email": user.user_email, "password_hash": password}
            accounts[f"user {user.user_id}"] = _account(f"user {user.user_id}", name, user, names, report, **more)
        for team in database.rows(Team):
            name = team.team_alias or team.team_id
            accounts[f"team {team.team_id}"] = _account(f"team {team.team_id}", name, team, names, report)
        for token in database.rows(Token):
            if token.team_id != _CONSOLE_TEAM and re.fullmatch("[0-9a-f]{64}", token.token):
                kind, name = ("team", token.team_id) if token.team_id else ("user", token.user_id)
                owner = Account(id=f"{kind} {name}", name=name, unlimited=True) if name else _OWNER
                site.keys.append(_key(token, accounts.setdefault(owner.id, owner), names, report))
    site.accounts = list(accounts.values())


def _account(account_id: str, name: str, row: Spender, names: Names, report: Report, **more: Any) -> Account:
    limits = _limits(row, names, f"account {name}", report)
    return Account(
        id=account_id,
        name=name,
        unlimited=True,
        enabled=not row.blocked,
        limits=limits,
        spent=_nanos(row.spend),
        **more,
    )


def _key(token: Token, owner: Account, names: Names, report: Report) -> Key:
    title = f"key {token.key_alias or token.key_name} of {owner.name}"
    limits = _limits(token, names, title, report)
    is_spent = limits.total_spend is not None and _nanos(token.spend) >= limits.total_spend
    if token.blocked or is_spent:
        report.note(Topic.DEAD, title, "blocked" if token.blocked else "spent")
    if token.budget_id:
        report.note(Topic.KEY_LIMIT, title, f"the shared budget {token.budget_id} was left out")
    return Key(
        id=token.token,
        account=owner.id,
        name=token.key_alias,
        digest=token.token,
        hint=token.key_name[:20] or "sk-...",
        enabled=not (token.blocked or is_spent),
        limits=limits,
        spent=_nanos(token.spend),
        expires_at=parsing.moment(token.expires) if "" < token.expires < "3000" else None,
    )


def _limits(row: Spender, names: Names, title: str, report: Report) -> Limits:
    period, budget = row.budget_duration.strip(), None if row.max_budget is None else _nanos(row.max_budget)
    if budget is not None and period and period not in (*_DAILY, *_MONTHLY):
        report.note(Topic.KEY_LIMIT, title, f"its budget for {period} is one for a month here")
    try:
        listed = [str(name) for name in json.loads(row.models)]
    except (ValueError, TypeError):
        raise databases.damaged(f"the models of the {title} are not a list") from None
    models = tuple(dict.fromkeys(model for name in listed for model in names.get(name, [name])))
    return Limits(
        requests_per_minute=row.rpm_limit,
        tokens_per_minute=row.tpm_limit,
        open_requests=row.max_parallel_requests,
        daily_spend=budget if period in _DAILY else None,
        monthly_spend=budget if period and period not in _DAILY else None,
        total_spend=None if period else budget,
        models=models if models and _ALL_MODELS.isdisjoint(models) else None,
    )


def _nanos(dollars: float) -> int:
    return round(min(dollars, money.MAX_DOLLARS) * money.NANO) if dollars > 0 else 0
