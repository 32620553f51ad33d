"""The password hashes that an import brings. Each is replaced by one of our own at its first sign-in."""

import base64
import hashlib
import hmac
import re

_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-5])\$[./A-Za-z0-9]{53}")
# The bounds keep one try to about 256 MB and a few seconds.
_ARGON2 = re.compile(r"\$argon2id\$v=19\$m=(1?\d{1,5}|2[0-6]\d{4}),t=(\d|10),p=\d\d?\$[A-Za-z0-9+/]+\$[A-Za-z0-9+/]+")
_LITELLM = re.compile(r"scrypt:([A-Za-z0-9+/]{4}){8,40}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_BCRYPT_BYTES, _SALT_BYTES = 72, 16


def is_one(hashed: str) -> bool:
    return any(form.fullmatch(hashed) for form in (_BCRYPT, _ARGON2, _LITELLM))


def matches(hashed: str, password: str) -> bool:
    """Whether a password matches an imported hash.

    It is slow, so call it on a thread. The libraries are loaded only by a gateway that has such hashes.
    """
    import bcrypt
    from cryptography.exceptions import InvalidKey
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    typed = password.encode(errors="replace")
    try:
        if _BCRYPT.fullmatch(hashed):
            return bcrypt.checkpw(typed[:_BCRYPT_BYTES], hashed.encode())
        if _ARGON2.fullmatch(hashed):
            Argon2id.verify_phc_encoded(typed, hashed)
            return True
    except (InvalidKey, ValueError):
        return False
    stored = base64.b64decode(hashed.removeprefix("scrypt:"))
    salt, wanted = stored[:_SALT_BYTES], stored[_SALT_BYTES:]
    return hmac.compare_digest(hashlib.scrypt(typed, salt=salt, n=16_384, r=8, p=1, dklen=len(wanted)), wanted)
