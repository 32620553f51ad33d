"""Google service accounts: reading a key file, and the signed claim that is exchanged for a token.

Only the key and its names are kept of a file. Other kinds of credential file, and a file's `token_uri`, could send the
gateway to any address or make it run a program.
"""

import time

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm

from gateway.base import tasks
from gateway.base.errors import InputError
from gateway.upstreams import libraries

TOKEN_URL = "https://oauth2.googleapis.com/token"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_AROUND = " \t\r\n\ufeff"


class ServiceAccount(msgspec.Struct, frozen=True):
    type: str
    client_email: str = ""
    private_key: str = ""
    private_key_id: str = ""
    project_id: str = ""

    def __repr__(self) -> str:
        return "ServiceAccount(...)"


def is_one(secret: str) -> bool:
    return secret.lstrip(_AROUND).startswith("{")


def parse(secret: str) -> ServiceAccount:
    return msgspec.json.decode(secret.strip(_AROUND), type=ServiceAccount)


def read(text: str) -> str:
    """The secret to store for a key file's text."""
    try:
        account = parse(text)
    except (ValueError, RecursionError):
        raise InputError("That is not a Google key file: it must be its whole JSON.", code="key_file_invalid") from None
    if account.type != "service_account":
        raise InputError("Only a key file of the type service_account can be used.", code="key_file_type")
    if not (account.client_email and account.client_email.isprintable() and _is_rsa(account.private_key)):
        raise InputError("The key file lacks a usable client_email or private_key.", code="key_file_incomplete")
    return msgspec.json.encode(account).decode()


def grant(secret: str) -> dict[str, str]:
    """The form that asks Google for a token."""
    account, now = parse(secret), int(time.time())
    crypt, jwt = libraries.load("vertex", "crypt"), libraries.load("vertex", "jwt")
    claims = {"iss": account.client_email, "aud": TOKEN_URL, "scope": _SCOPE, "iat": now, "exp": now + 3600}

    def sign() -> bytes:
        return jwt.encode(crypt.RSASigner.from_string(account.private_key, account.private_key_id or None), claims)

    return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": tasks.offload(sign).decode()}


def _is_rsa(pem: str) -> bool:
    from cryptography.hazmat.primitives import serialization  # 2 MB, which only the reading of a key file needs

    try:
        return hasattr(serialization.load_pem_private_key(pem.encode(), None), "decrypt")
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
