"""Signing up, passwords, and ending logins. A password is hashed before the transaction, since that is slow."""

from gateway import store
from gateway.accounts import login, users
from gateway.base.errors import InputError
from gateway.billing.payments import codes
from gateway.services import actors
from gateway.services.actors import Actor
from models import User

MAX_LINK_DAYS = 365


def sign_up(name: str, password: str, address: str, invitation: str = "") -> User:
    """Make an account for a visitor, who is the actor. Nothing is kept of a sign-up that fails."""
    login.check_sign_up(password, address)
    password_hash = login.hash_password(password)

    def job() -> User:
        user = users.add(name)
        if invitation.strip() or login.sign_up_mode() == "invitation":
            codes.spend(codes.INVITATION, invitation, user.id)
        actors.record(Actor(user.name, user.id), "sign up", user.name)
        return login.expire_tickets(user, password_hash=password_hash)

    return store.write(job)


def set_password(actor: Actor, user: User, password: str) -> User:
    """Reset any account's password. That ends its logins, and any wait after wrong passwords."""
    return _set_password(actor, "admin password", user, password)


def change_password(actor: Actor, user: User, current: str, password: str) -> User:
    """As `set_password`, for someone who knows the current one."""
    login.check_current_password(user, current)
    return _set_password(actor, "password change", user, password)


def new_password_link(actor: Actor, user: User, days: float = login.LINK_DAYS) -> str:
    """Make a link with which an account's owner chooses a password, once. The account's last link stops working.

    The present password, if there is one, works until the link is used.
    """
    if not 0 < days <= MAX_LINK_DAYS:
        raise InputError(
            "A link lasts more than 0 and at most {most} days.", code="link_days_range", most=MAX_LINK_DAYS
        )

    def job() -> str:
        actors.record(actor, "admin password-link", user.name, {"days": f"{days:g}"})
        return login.new_password_link(user, days)

    return store.write(job)


def use_password_link(token: str, password: str) -> User:
    """Set the password of the account that a link is for. Its owner is the actor."""
    _user_of_link(token)
    password_hash = login.hash_password(password)

    def job() -> User:
        user = _user_of_link(token)
        return _store_password(Actor(user.name, user.id), "password set", user, password_hash)

    return store.write(job)


def end_logins(actor: Actor, user: User) -> User:
    def job() -> User:
        actors.record(actor, "logins end", user.name)
        return login.expire_tickets(user)

    return store.write(job)


def _set_password(actor: Actor, action: str, user: User, password: str) -> User:
    password_hash = login.hash_password(password)
    return store.write(lambda: _store_password(actor, action, user, password_hash))


def _store_password(actor: Actor, action: str, user: User, password_hash: str) -> User:
    login.clear_failed_tries(user.name)
    actors.record(actor, action, user.name)
    return login.expire_tickets(user, password_hash=password_hash)


def _user_of_link(token: str) -> User:
    if user := login.user_of_link(token):
        return user
    raise InputError("This link has been used or has expired.", code="link_expired")
