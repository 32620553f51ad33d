"""Encryption under the installation's secret."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from functools import cache

from cryptography.fernet import Fernet, InvalidToken

from gateway.base.errors import InputError
from gateway.settings import Settings
from gateway.store import connections, files, options, writer

FILE_NAME = "secret"
TOKEN_START = "gAAAAA"  # of all that `encrypt` returns
CHECK = "secret_check"
_REMEDY = (
    "Set GATEWAY_SECRET_KEY to the one that it was made with, or copy the `secret` file from the first machine's "
    "data folder. If that is lost for good, run `gateway secret reset`."
)
_secret = b""
_problem: str | None = None


class WrongSecretError(InputError):
    pass


def open_vault(settings: Settings) -> None:
    """The database remembers its secret's fingerprint. With another, the books still open, but nothing private."""
    global _secret, _problem
    path = settings.data_dir / FILE_NAME
    secret, known = stored(settings), options.get(CHECK)
    if known is None:
        if not secret:
            secret = secrets.token_urlsafe(48).encode()
            files.write_private(path, secret + b"\n")
        known = writer.write(lambda: _claim(fingerprint(secret)))
    _secret, _problem = secret, None
    if not secret:
        _problem = f"This database's secret is missing. {_REMEDY}"
    elif known != fingerprint(secret):
        _problem = f"{'GATEWAY_SECRET_KEY' if settings.secret_key else path} is not this database's secret. {_REMEDY}"
    _cipher.cache_clear()


def stored(settings: Settings) -> bytes:
    path = settings.data_dir / FILE_NAME
    return settings.secret_key.encode(errors="surrogateescape") or (path.read_bytes().strip() if path.exists() else b"")


def fingerprint(secret: bytes) -> str:
    return hmac.digest(secret, b"fingerprint", "sha256").hex()[:16]


def problem() -> str | None:
    return _problem


def check() -> None:
    if _problem:
        raise WrongSecretError(_problem)


def derive(purpose: str) -> bytes:
    """A key of its own for each purpose, so that nothing made for one is accepted by another."""
    check()
    return hmac.digest(_secret, purpose.encode(), "sha256")


def encrypt(plain: bytes, purpose: str) -> str:
    return _cipher(purpose).encrypt(plain).decode()


def decrypt(token: str, purpose: str) -> bytes:
    try:
        return _cipher(purpose).decrypt(token)
    except (InvalidToken, ValueError):
        raise WrongSecretError(
            f"The stored {purpose} cannot be decrypted. Restore the GATEWAY_SECRET_KEY, or the `secret` file in "
            "the data folder, that this database was made with."
        ) from None


def _claim(mine: str) -> str:
    """Of several machines that start at once, the first decides."""
    connections.execute("INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING", (CHECK, f'"{mine}"'))
    return options.get(CHECK)


@cache
def _cipher(purpose: str) -> Fernet:
    return Fernet(urlsafe_b64encode(derive(purpose)))
