"""Accounts. Names are free text, found without regard to letter case."""

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from models import CreditTransaction, Hold, Order, User


def find(name: str) -> User:
    user = User.get_or_none(User.folded == inputs.fold(name))
    if user is None:
        raise NotFoundError(f"There is no user named {name.strip()!r}. `gateway user list` shows them.")
    return user


def add(name: str, *, unlimited: bool = False) -> User:
    name = inputs.name(name)

    def job() -> User:
        _refuse_taken(name)
        return User.create(name=name, folded=inputs.fold(name), unlimited=unlimited)

    return store.write(job)


def update(name: str, *, rename: str | None = None, enabled: bool | None = None, unlimited: bool | None = None) -> User:
    def job() -> User:
        user = find(name)
        if rename is not None:
            if inputs.fold(rename) != user.folded:
                _refuse_taken(rename)
            user.name, user.folded = inputs.name(rename), inputs.fold(rename)
        if enabled is not None:
            user.enabled = enabled
        if unlimited is not None:
            user.unlimited = unlimited
        user.save()
        return user

    return store.write(job)


def remove(name: str) -> None:
    def job() -> None:
        user = find(name)
        if any(table.select().where(table.user == user).exists() for table in (CreditTransaction, Hold)):
            raise InputError(f"{user.name} is in the ledger, which is never edited. Disable the account instead.")
        if Order.select().where(Order.user == user).exists():
            raise InputError(f"{user.name} has orders, which may yet be paid. Disable the account instead.")
        user.delete_instance()

    store.write(job)


def _refuse_taken(name: str) -> None:
    if User.select().where(User.folded == inputs.fold(name)).exists():
        raise InputError(f"A user named {name.strip()!r} already exists.")
