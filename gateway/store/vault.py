"""Encryption under the installation's secret."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from dataclasses import dataclass, field

from cryptography.fernet import Fernet, InvalidToken

from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.settings import Settings
from gateway.store import connections, files, options, writer

FILE_NAME = "secret"
TOKEN_START = "gAAAAA"  # of all that `encrypt` returns
CHECK = "secret_check"
_REMEDY = (
    "Set GATEWAY_SECRET_KEY to the one that it was made with, or copy the `secret` file from the first machine's "
    "data folder. If that is lost for good, run `gateway secret reset`."
)


class WrongSecretError(InputError):
    pass


@dataclass(frozen=True)
class _Vault:
    """A secret, with the ciphers that have been derived from it, by purpose."""

    secret: bytes = field(default=b"", repr=False)
    problem: Message | None = None
    ciphers: dict[str, Fernet] = field(default_factory=dict)


_vault = _Vault()


def open_vault(settings: Settings) -> None:
    """Load or create the secret. With one that is not this database's, all opens except what is encrypted."""
    global _vault
    path = settings.data_dir / FILE_NAME
    secret, known = stored(settings), options.get(CHECK)
    if known is None:
        if not secret:
            secret = secrets.token_urlsafe(48).encode()
            files.write_private(path, secret + b"\n")
        known = writer.write(lambda: _claim(fingerprint(secret)))
    wrong = None
    if not secret:
        wrong = Message("This database's secret is missing.", code="secret_missing", hint=_REMEDY)
    elif known != fingerprint(secret):
        source = "GATEWAY_SECRET_KEY" if settings.secret_key else str(path)
        wrong = Message("{source} is not this database's secret.", code="secret_wrong", source=source, hint=_REMEDY)
    _vault = _Vault(secret, wrong)


def stored(settings: Settings) -> bytes:
    path = settings.data_dir / FILE_NAME
    return settings.secret_key.encode(errors="surrogateescape") or (path.read_bytes().strip() if path.exists() else b"")


def fingerprint(secret: bytes) -> str:
    return hmac.digest(secret, b"fingerprint", "sha256").hex()[:16]


def problem() -> Message | None:
    return _vault.problem


def check() -> None:
    if _vault.problem:
        raise WrongSecretError(_vault.problem)


def derive(purpose: str) -> bytes:
    """A key of its own for each purpose, so that nothing made for one is accepted by another."""
    check()
    return hmac.digest(_vault.secret, purpose.encode(), "sha256")


def encrypt(plain: bytes, purpose: str) -> str:
    return _cipher(purpose).encrypt(plain).decode()


def decrypt(token: str, purpose: str) -> bytes:
    try:
        return _cipher(purpose).decrypt(token)
    except (InvalidToken, ValueError):
        raise WrongSecretError(
            "The stored {purpose} cannot be decrypted. Restore the GATEWAY_SECRET_KEY, or the `secret` file "
            "in the data folder, that this database was made with.",
            code="cannot_decrypt",
            purpose=purpose,
        ) from None


def _claim(mine: str) -> str:
    """Store this secret's fingerprint unless another machine was first. Returns the one that is stored."""
    connections.execute("INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING", (CHECK, f'"{mine}"'))
    return options.get(CHECK)


def _cipher(purpose: str) -> Fernet:
    ciphers = _vault.ciphers
    if purpose not in ciphers:
        ciphers[purpose] = Fernet(urlsafe_b64encode(derive(purpose)))
    return ciphers[purpose]
