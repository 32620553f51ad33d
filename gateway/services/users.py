"""Adding, changing and removing accounts."""

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.accounts import login, users
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import groups, ledger, money
from gateway.billing import limits as limiting
from gateway.billing.limits import NO_CHANGE, LimitsChange
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.usage import rollups
from models import CreditTransaction, Hold, Order, User

PARSERS: parsing.Parsers = {"credit": lambda text: money.parse(text, term("credit")), "group": parsing.optional}


class UserChange(Struct, frozen=True, kw_only=True):
    rename: str | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    unlimited: bool | UnsetType = UNSET
    is_admin: bool | UnsetType = UNSET
    group: str | UnsetType | None = UNSET
    limits: LimitsChange = NO_CHANGE


def add(
    actor: Actor,
    name: str,
    *,
    credit: int = 0,
    unlimited: bool = False,
    is_admin: bool = False,
    group: str | None = None,
    limits: LimitsChange = NO_CHANGE,
    password: str = "",
) -> User:
    """Add an account. Without a password it cannot sign in to the console."""
    if credit and unlimited:
        raise InputError("An unlimited account needs no credit. Give one or the other.", code="credit_for_unlimited")
    password_hash = login.hash_password(password) if password else None

    def job() -> User:
        user = users.add(name)
        defaults = _settings(user)
        user.password_hash = password_hash
        _apply(user, UserChange(unlimited=unlimited, is_admin=is_admin, group=group, limits=limits))
        if credit:
            ledger.adjust(user.id, credit, ledger.OPENING_NOTE)
        opening = {"credit": money.show(credit) if credit else None, "password": bool(password) or None}
        actors.record(actor, "user add", user.name, opening | actors.differences(defaults, _settings(user)))
        return User.get_by_id(user.id)

    return store.write(job)


def update(actor: Actor, name: str, change: UserChange) -> User:
    def job() -> User:
        user = users.find(name)
        if user.id == actor.user_id and False in (change.enabled, change.is_admin):
            raise InputError(
                "You cannot disable yourself or give up the role. Another administrator can do that.",
                code="cannot_demote_self",
            )
        old_name, before = user.name, _settings(user)
        _apply(user, change)
        if user.enabled != before["enabled"]:  # or the logins from before it was disabled would work again
            user = login.expire_tickets(user)
        actors.record(actor, "user set", old_name, actors.differences(before, _settings(user)))
        return user

    return store.write(job)


def remove(actor: Actor, name: str) -> None:
    """Delete an account with its keys and usage totals. One that money has touched can only be disabled."""

    def job() -> None:
        user = users.find(name)
        if user.id == actor.user_id:
            raise InputError("You cannot remove yourself.", code="cannot_remove_self")
        if any(table.select().where(table.user == user).exists() for table in (CreditTransaction, Hold)):
            raise InputError(
                "{name} is in the ledger, which is never edited. Disable the account instead.",
                code="user_in_ledger",
                name=user.name,
            )
        if Order.select().where(Order.user == user).exists():
            raise InputError(
                "{name} has orders, which may yet be paid. Disable the account instead.",
                code="user_has_orders",
                name=user.name,
            )
        rollups.remove_user(user.id)
        user.delete_instance()
        actors.record(actor, "user remove", user.name)

    store.write(job)


def _apply(user: User, change: UserChange) -> None:
    if change.rename is not UNSET:
        if inputs.fold(change.rename) != user.folded:
            users.check_name_is_free(change.rename)
        user.name, user.folded = inputs.name(change.rename), inputs.fold(change.rename)
    for switch in ("enabled", "unlimited", "is_admin"):
        if (value := getattr(change, switch)) is not UNSET:
            setattr(user, switch, value)
    if change.group is not UNSET:
        user.group = None if change.group is None else groups.find(change.group)
    limiting.apply(user, change.limits)
    user.save()


def _settings(user: User) -> dict[str, object]:
    return {
        "rename": user.name,
        "enabled": user.enabled,
        "unlimited": user.unlimited,
        "is_admin": user.is_admin,
        "group": user.group.name if user.group else None,
        **limiting.show_limits(user.limits, user.expires_at),
    }
