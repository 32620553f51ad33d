"""Passwords, signing in and signing up. Hashing takes 50 ms and 32 MB, so it runs on a thread, outside any write."""

import hmac
import ipaddress
import math
import secrets
import time
import unicodedata
from collections.abc import Callable

from werkzeug.security import check_password_hash, generate_password_hash

from gateway import store
from gateway.accounts import keys, users
from gateway.base import inputs, tasks
from gateway.base.errors import InputError
from gateway.protocol import wire
from gateway.store import options, throttle
from models import User

SIGN_UP_MODES = ("closed", "open", "invitation")
MIN_PASSWORD, MAX_PASSWORD = 8, 256
LINK_DAYS, LOGIN_DAYS = 7, 14
_SIGN_UP, _LINK = "sign_up", "admin_link"
_QUARTER, _HOUR = 900, 3600

# What a login's signed cookie carries: the user's id, their stamp, and a serial number of its own.
Ticket = tuple[int, str, str]


class TooManyTriesError(InputError):
    def __init__(self, seconds: float) -> None:
        self.seconds = math.ceil(seconds)
        super().__init__(f"Too many tries. Wait {math.ceil(seconds / 60)} min and try again.")


def sign_in(name: str, password: str, address: str) -> User:
    """Tries are counted before the hash, so that parallel guesses gain nothing.

    One address uses up its own tries long before the account's, so it cannot lock the owner out.
    """
    account, network = _account(name), _network(address)
    _limit(f"login:{account}:{network}", 10, _QUARTER)
    _limit(f"login-from:{network}", 60, _QUARTER)
    _limit(f"login:{account}", 100, _HOUR)
    user = User.get_or_none(User.folded == wire.storable(inputs.fold(name)))
    if not _matches(user, password) or user is None:
        raise InputError("The name or the password is wrong.")
    if not user.enabled:
        raise InputError("This account is disabled.")
    _forget_tries(name)
    return user


def new_ticket(user: User) -> Ticket:
    return user.id, _stamp(user), secrets.token_hex(16)


def resume(ticket: Ticket) -> User | None:
    user_id, stamp, serial = ticket
    if store.rows("SELECT 1 FROM throttles WHERE name = ?", (f"signed-out:{serial}",)):
        return None
    user = User.get_or_none(User.id == user_id)
    return user if user and user.enabled and hmac.compare_digest(_stamp(user), stamp) else None


def sign_out(ticket: Ticket) -> None:
    """Remembered for as long as a copy of the cookie could last."""
    throttle.take(f"signed-out:{ticket[2]}", 1, LOGIN_DAYS * 86_400)


def set_password(user: User, password: str) -> User:
    """Ends the account's logins, and any wait after wrong passwords."""
    changed = _end_logins(user, password_hash=_hash(password))
    _forget_tries(user.name)
    return changed


def change_password(user: User, current: str, password: str) -> User:
    _limit(f"login:{_account(user.name)}:change", 10, _QUARTER)
    if not _matches(user, current):
        raise InputError("The current password is wrong.")
    return set_password(user, password)


def end_logins(user: User) -> User:
    return _end_logins(user)


def with_password(password: str, add: Callable[[], User]) -> User:
    """Add an account and give it a password, in one transaction. With none, the account cannot sign in."""
    hashed = _hash(password) if password else None
    return store.write(lambda: _end_logins(add(), password_hash=hashed))


def sign_up_mode() -> str:
    return options.get(_SIGN_UP, "closed")


def set_sign_up_mode(mode: str) -> None:
    options.put(_SIGN_UP, inputs.choice(mode, SIGN_UP_MODES, "sign-up mode"))


def sign_up(name: str, password: str, address: str, admit: Callable[[User], object]) -> User:
    """`admit` uses up the invitation, or raises. Nothing is kept of a sign-up that fails."""
    if sign_up_mode() == "closed":
        raise InputError("Sign-up is closed.")
    _check(password)
    _limit(f"sign-up:{_network(address)}", 20, _HOUR)

    def add() -> User:
        admit(user := users.add(name))
        return user

    return with_password(password, add)


def has_admin() -> bool:
    return User.select().where(User.is_admin).exists()


def set_admin(user: User, is_admin: bool) -> None:
    store.write(User.update(is_admin=is_admin).where(User.id == user.id).execute)


def new_admin_link() -> str:
    """A link that creates one administrator. Making one ends the last."""
    token = secrets.token_urlsafe(32)
    options.put(_LINK, {"digest": keys.digest(token), "until": time.time() + LINK_DAYS * 86_400})
    # Logs already leave out a parameter named `key`, which is how Gemini clients sign in.
    return f"{store.settings().public_url}/console/setup?key={token}"


def is_admin_link(token: str) -> bool:
    link = options.get(_LINK)
    return bool(link) and link["until"] > time.time() and hmac.compare_digest(link["digest"], keys.digest(token))


def create_admin(token: str, name: str, password: str) -> User:
    """The name of an account that has no password, such as the owner's, gives that account the role."""

    def refuse_spent() -> None:
        if not is_admin_link(token):
            raise InputError("This link has been used or has expired.")

    def job() -> User:
        refuse_spent()
        options.put(_LINK, None)
        user = User.get_or_none(User.folded == inputs.fold(inputs.name(name)), User.password_hash.is_null())
        user = user or users.add(name, unlimited=True)
        user.is_admin, user.enabled, user.password_hash = True, True, hashed
        user.save()
        return user

    refuse_spent()
    hashed = _hash(password)
    return store.write(job)


def _stamp(user: User) -> str:
    """It changes with the password's salt, so it also tells apart two users given one id."""
    return keys.digest(f"{user.password_hash}:{user.login_epoch}")


def _end_logins(user: User, **changes: str | None) -> User:
    store.write(User.update(login_epoch=User.login_epoch + 1, **changes).where(User.id == user.id).execute)
    return User.get_by_id(user.id)


def _tidy(password: str) -> str:
    """A paste brings spaces and line ends with it, and a Chinese keyboard may give full-width letters."""
    return unicodedata.normalize("NFKC", password).strip().encode(errors="replace").decode()


def _check(password: str) -> None:
    if not MIN_PASSWORD <= len(_tidy(password)) <= MAX_PASSWORD:
        raise InputError(f"A password must have {MIN_PASSWORD} to {MAX_PASSWORD} characters.")


def _hash(password: str) -> str:
    _check(password)
    return tasks.offload(lambda: generate_password_hash(_tidy(password)))


def _matches(user: User | None, password: str) -> bool:
    """An unknown name costs a hash too, so that the time taken does not tell which names exist."""
    hashed = (user and user.password_hash) or "scrypt:32768:8:1$none$none"
    return tasks.offload(lambda: check_password_hash(hashed, _tidy(password)))


def _limit(name: str, most: int, seconds: float) -> None:
    if wait := throttle.take(name, most, seconds):
        raise TooManyTriesError(wait)


def _forget_tries(name: str) -> None:
    mine = f"login:{_account(name)}%"
    store.write(lambda: store.execute("DELETE FROM throttles WHERE name LIKE ?", (mine,)), durable=False)


def _account(name: str) -> str:
    """A digest, because people type passwords into the name field."""
    return keys.digest(inputs.fold(name))[:32]


def _network(address: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return "local"
    if isinstance(found, ipaddress.IPv6Address):
        return str(found.ipv4_mapped or ipaddress.ip_network((found, 64), strict=False))
    return str(found)
