"""Encryption under the installation's secret."""

import contextlib
import hmac
import secrets
from base64 import urlsafe_b64encode
from functools import cache

from cryptography.fernet import Fernet, InvalidToken

from gateway.inputs import InputError
from gateway.settings import Settings
from gateway.store import files

FILE_NAME = "secret"
_secret = b""


class WrongSecretError(InputError):
    pass


def open_vault(settings: Settings) -> None:
    global _secret
    path = settings.data_dir / FILE_NAME
    if not settings.secret_key and not path.exists():
        with contextlib.suppress(FileExistsError):
            files.write_private(path, secrets.token_urlsafe(48).encode() + b"\n", replace=False)
    _secret = settings.secret_key.encode() or path.read_bytes().strip()
    _cipher.cache_clear()


def derive(purpose: str) -> bytes:
    """A key of its own for each purpose, so that nothing made for one is accepted by another."""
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


@cache
def _cipher(purpose: str) -> Fernet:
    return Fernet(urlsafe_b64encode(derive(purpose)))
