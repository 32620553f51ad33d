"""Accounts. Names are free text, found without regard to letter case."""

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from models import User


def find(name: str) -> User:
    if (user := User.named(name)) is None:
        raise NotFoundError(
            "There is no user named {name!r}.",
            code="user_not_found",
            name=name.strip(),
            hint="`gateway user list` shows them.",
        )
    return user


def add(name: str, *, unlimited: bool = False) -> User:
    name = inputs.name(name)

    def job() -> User:
        check_name_is_free(name)
        return User.create(name=name, folded=inputs.fold(name), unlimited=unlimited)

    return store.write(job)


def check_name_is_free(name: str) -> None:
    if User.named(name):
        raise InputError("A user named {name!r} already exists.", code="user_exists", name=name.strip())
