"""Passwords, logins and their limits. Hashing takes 50 ms and 32 MB, so it runs on a thread, outside any write."""

import hmac
import ipaddress
import math
import secrets
import time
import unicodedata
from collections.abc import Sequence

from gateway import store
from gateway.accounts import keys, old_passwords
from gateway.base import inputs, tasks
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.protocol import wire
from gateway.store import options, throttle
from models import LoginName, User

SIGN_UP_MODES = ("closed", "open", "invitation")
MIN_PASSWORD, MAX_PASSWORD = 8, 256
LINK_DAYS, LOGIN_DAYS = 7, 14
SIGN_UP_OPTION, LINK_OPTION = "sign_up", "admin_link"
_QUARTER, _HOUR = 900, 3600
_MAX_NAMESAKES = 4  # imported accounts that are tried for one name. Each costs a hash

# What a login's signed cookie carries: the user's id, their stamp, and a serial number of its own.
Ticket = tuple[int, str, str]


class TooManyTriesError(InputError):
    def __init__(self, seconds: float) -> None:
        self.seconds = math.ceil(seconds)
        super().__init__(
            Message(
                "Too many tries. Wait {minutes} min and try again.",
                code="too_many_tries",
                minutes=math.ceil(seconds / 60),
            )
        )


def sign_in(name: str, password: str, address: str) -> User:
    """The account that a name and password open.

    Tries are counted before the hash, so that parallel guesses gain nothing.
    One address uses up its own tries long before the account's, so it cannot lock the owner out.
    """
    account, network = _account(name), _network(address)
    _limit(f"login:{account}:{network}", 10, _QUARTER)
    _limit(f"login-from:{network}", 60, _QUARTER)
    _limit(f"login:{account}", 100, _HOUR)
    named = _named(name)
    tried: Sequence[User | None] = named or [None]
    user = next((one for one in tried if _matches(one, password)), None)
    if user and old_passwords.is_one(user.password_hash or ""):
        user = _rehash(user, password)
    if user is None:
        raise InputError("The name or the password is wrong.", code="wrong_login")
    if not user.enabled:
        raise InputError("This account is disabled.", code="account_disabled")
    if len(named) == 1:  # or one account could clear the guesses at its namesake's password
        clear_failed_tries(name)
    return user


def _named(name: str) -> list[User]:
    """The accounts that sign in under a name, with any that spells it exactly so first."""
    folded = wire.storable(inputs.fold(name))
    others = LoginName.select().where(LoginName.folded == folded).order_by(LoginName.user).limit(_MAX_NAMESAKES)
    found = [(user.name, user) for user in User.select().where(User.folded == folded)]
    found += [(other.name, other.user) for other in others]
    return list(dict.fromkeys(user for _, user in sorted(found, key=lambda pair: pair[0] != name.strip())))


def _rehash(user: User, password: str) -> User | None:
    """Replace an imported hash that the password has matched. None if another password has been set meanwhile."""
    hashed = _hash(password)
    unchanged = (User.id == user.id) & (User.password_hash == user.password_hash)
    store.write(lambda: User.update(password_hash=hashed).where(unchanged).execute())
    stored = User.get_or_none(User.id == user.id)
    return stored if stored and (stored.password_hash == hashed or _matches(stored, password)) else None


def new_ticket(user: User) -> Ticket:
    return user.id, _stamp(user), secrets.token_hex(16)


def resume(ticket: Ticket) -> User | None:
    user_id, stamp, serial = ticket
    if store.rows("SELECT 1 FROM throttles WHERE name = ?", (f"signed-out:{serial}",)):
        return None
    user = User.get_or_none(User.id == user_id)
    return user if user and user.enabled and hmac.compare_digest(_stamp(user), stamp) else None


def sign_out(ticket: Ticket) -> None:
    """End one login. That is remembered for as long as a copy of its cookie could last."""
    throttle.take(f"signed-out:{ticket[2]}", 1, LOGIN_DAYS * 86_400)


def check_current_password(user: User, password: str) -> None:
    _limit(f"login:{_account(user.name)}:change", 10, _QUARTER)
    if not _matches(user, password):
        raise InputError("The current password is wrong.", code="wrong_password")


def sign_up_mode() -> str:
    return options.get(SIGN_UP_OPTION, "closed")


def check_sign_up(password: str, address: str) -> None:
    """Refuse a sign-up while it is closed, with a weak password, or from an address that has made too many."""
    if sign_up_mode() == "closed":
        raise InputError("Sign-up is closed.", code="sign_up_closed")
    _check_length(password)
    _limit(f"sign-up:{_network(address)}", 20, _HOUR)


def has_admin() -> bool:
    return User.select().where(User.is_admin).exists()


def new_admin_link() -> str:
    """A link that creates one administrator. Making one ends the last."""
    token = secrets.token_urlsafe(32)
    options.put(LINK_OPTION, {"digest": keys.digest(token), "until": time.time() + LINK_DAYS * 86_400})
    # Logs already leave out a parameter named `key`, which is how Gemini clients sign in.
    return f"{store.settings().public_url}/console/setup?key={token}"


def is_admin_link(token: str) -> bool:
    link = options.get(LINK_OPTION)
    return bool(link) and link["until"] > time.time() and hmac.compare_digest(link["digest"], keys.digest(token))


def new_password_link(user: User, days: float) -> str:
    """A link that sets this account's password. Making one ends the account's last. Call inside a write."""
    token = secrets.token_urlsafe(32)
    link = {"link_digest": keys.digest(token), "link_expires_at": time.time() + days * 86_400}
    User.update(**link).where(User.id == user.id).execute()
    return f"{store.settings().public_url}/console/password?key={token}"


def user_of_link(token: str) -> User | None:
    """The account whose password a link would set, if the link still works."""
    return User.get_or_none(User.link_digest == keys.digest(token), User.link_expires_at > time.time(), User.enabled)


def _stamp(user: User) -> str:
    """A digest that ties a login to its password."""
    return keys.digest(f"{user.password_hash}:{user.login_epoch}")


def expire_tickets(user: User, **changes: str | None) -> User:
    """End an account's logins and its password link, with any change to its columns. Call inside a write."""
    User.update(login_epoch=User.login_epoch + 1, link_digest=None, **changes).where(User.id == user.id).execute()
    return User.get_by_id(user.id)


def _normalize(password: str) -> str:
    """A password as it is hashed: without the spaces that a paste brings, or a Chinese keyboard's wide letters."""
    return unicodedata.normalize("NFKC", password).strip().encode(errors="replace").decode()


def _check_length(password: str) -> None:
    if not MIN_PASSWORD <= len(_normalize(password)) <= MAX_PASSWORD:
        raise InputError(
            "A password must have {least} to {most} characters.",
            code="password_length",
            least=MIN_PASSWORD,
            most=MAX_PASSWORD,
        )


def hash_password(password: str) -> str:
    _check_length(password)
    return _hash(password)


def _hash(password: str) -> str:
    from werkzeug.security import generate_password_hash  # it brings all of Werkzeug, which few commands need

    return tasks.offload(lambda: generate_password_hash(_normalize(password)))


def _matches(user: User | None, password: str) -> bool:
    """Whether this is the user's password. An unknown name costs a hash too, so that timing reveals no names."""
    from werkzeug.security import check_password_hash

    hashed = (user and user.password_hash) or "scrypt:32768:8:1$none$none"
    if old_passwords.is_one(hashed):  # which is of the password exactly as it was first typed
        spellings = dict.fromkeys((password, _normalize(password)))
        return tasks.offload(lambda: any(old_passwords.matches(hashed, one) for one in spellings))
    return tasks.offload(lambda: check_password_hash(hashed, _normalize(password)))


def _limit(name: str, most: int, seconds: float) -> None:
    if wait := throttle.take(name, most, seconds):
        raise TooManyTriesError(wait)


def clear_failed_tries(name: str) -> None:
    mine = f"login:{_account(name)}%"
    store.write(lambda: store.execute("DELETE FROM throttles WHERE name LIKE ?", (mine,)), durable=False)


def _account(name: str) -> str:
    """The name under which an account's tries are counted: a digest, since people type passwords as names."""
    return keys.digest(inputs.fold(name))[:32]


def _network(address: str) -> str:
    """The name under which an address's tries are counted. One IPv6 subscriber has a whole /64."""
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return "local"
    if isinstance(found, ipaddress.IPv6Address):
        return str(found.ipv4_mapped or ipaddress.ip_network((found, 64), strict=False))
    return str(found)
