"""The released functions that change accounts, keys, groups and logins. They take typed-in text, and no actor."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gateway import store
from gateway.accounts import login, users
from gateway.base import parsing
from gateway.billing import limits as limiting
from gateway.billing import money
from gateway.services import admin_access, api_keys, groups, logins, site_settings
from gateway.services import users as user_service
from gateway.services.actors import SCRIPT
from models import ApiKey, Group, User

Typed = Mapping[str, str | None]
_UNCHANGED: Typed = {}

remove_user = partial(user_service.remove, SCRIPT)
revoke_key = partial(api_keys.revoke, SCRIPT)
remove_group = partial(groups.remove, SCRIPT)
new_admin_token = partial(admin_access.new_token, SCRIPT)
set_password = partial(logins.set_password, SCRIPT)
change_password = partial(logins.change_password, SCRIPT)
end_logins = partial(logins.end_logins, SCRIPT)


def add_user(
    name: str,
    *,
    credit: str | None = None,
    unlimited: bool = False,
    group: str | None = None,
    limits: Typed = _UNCHANGED,
) -> User:
    return user_service.add(SCRIPT, name, **_parsed(limits, credit=credit, unlimited=unlimited, group=group))


def update_user(
    name: str,
    *,
    rename: str | None = None,
    enabled: bool | None = None,
    unlimited: bool | None = None,
    group: str | None = None,
    limits: Typed = _UNCHANGED,
) -> User:
    given = _parsed(limits, rename=rename, enabled=enabled, unlimited=unlimited, group=group)
    return user_service.update(SCRIPT, name, user_service.UserChange(**given))


def set_admin(user: User, is_admin: bool) -> None:
    user_service.update(SCRIPT, _present_name(user), user_service.UserChange(is_admin=is_admin))


def assign_group(user: User, name: str) -> None:
    update_user(_present_name(user), group=name)


def change_limits(row: User | ApiKey, changes: Typed) -> None:
    if isinstance(row, User):
        update_user(_present_name(row), limits=changes)
    else:
        update_key(row, limits=changes)


def add_key(user: User, name: str = "", limits: Typed = _UNCHANGED) -> str:
    return api_keys.add(SCRIPT, user, name, limiting.parse_change(limits))


def update_key(
    key: ApiKey, *, name: str | None = None, enabled: bool | None = None, limits: Typed = _UNCHANGED
) -> None:
    api_keys.update(SCRIPT, key, api_keys.KeyChange(**_parsed(limits, name=name, enabled=enabled)))


def add_group(name: str, multiplier: str = "1") -> Group:
    return groups.add(SCRIPT, name, groups.PARSERS["multiplier"](multiplier))


def update_group(name: str, *, rename: str | None = None, multiplier: str | None = None) -> Group:
    given = parsing.given({"rename": rename, "multiplier": multiplier}, groups.PARSERS)
    return groups.update(SCRIPT, name, groups.GroupChange(**given))


def set_markup(percent: str) -> None:
    site_settings.set_markup(SCRIPT, money.parse_markup(percent))


def set_sign_up_mode(mode: str) -> None:
    site_settings.update(SCRIPT, site_settings.SiteChange(sign_up=mode))


def with_password(password: str, add: Callable[[], User]) -> User:
    password_hash = login.hash_password(password) if password else None
    return store.write(lambda: login.expire_tickets(add(), password_hash=password_hash))


def sign_up(name: str, password: str, address: str, admit: Callable[[User], object]) -> User:
    def add() -> User:
        admit(user := users.add(name))
        return user

    login.check_sign_up(password, address)
    return with_password(password, add)


def _parsed(limits: Typed, **given: Any) -> dict[str, Any]:
    return parsing.given(given, user_service.PARSERS) | {"limits": limiting.parse_change(limits)}


def _present_name(user: User) -> str:
    """The caller's row may be from before a change of name."""
    return User.get_by_id(user.id).name
