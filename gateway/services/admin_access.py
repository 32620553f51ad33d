"""The operator's ways in: the admin API's token, and the link that creates an administrator of the console."""

import secrets

from gateway import store
from gateway.accounts import keys, login, users
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import options
from models import User


def new_token(actor: Actor) -> str:
    """Make the admin API's token. There is only one, so the one before stops working."""
    token = f"{keys.PREFIX}admin-{secrets.token_hex(24)}"

    def job() -> None:
        options.put(keys.ADMIN_TOKEN_OPTION, keys.digest(token))
        actors.record(actor, "admin token")

    store.write(job)
    return token


def new_link(actor: Actor) -> str:
    """Make a link that creates one administrator. The one before stops working."""

    def job() -> str:
        actors.record(actor, "admin link")
        return login.new_admin_link()

    return store.write(job)


def create_admin(token: str, name: str, password: str) -> User:
    """Use a link. The name of an account that has no password, such as the owner's, gives that account the role."""
    _check_link(token)
    password_hash = login.hash_password(password)

    def job() -> User:
        _check_link(token)
        options.put(login.LINK_OPTION, None)
        user = User.get_or_none(User.folded == inputs.fold(inputs.name(name)), User.password_hash.is_null())
        user = user or users.add(name, unlimited=True)
        user.is_admin, user.enabled, user.password_hash = True, True, password_hash
        user.save()
        actors.record(Actor(user.name, user.id), "admin create", user.name)
        return user

    return store.write(job)


def _check_link(token: str) -> None:
    if not login.is_admin_link(token):
        raise InputError("This link has been used or has expired.", code="link_expired")
