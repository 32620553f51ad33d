"""Codes that work once: for credit, or as an invitation to sign up, which may bring credit too."""

import hashlib
import math
import re
import secrets
import time
import unicodedata
from typing import Any

from peewee import JOIN

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import ledger, money
from gateway.store import throttle
from models import Code, User

CREDIT, INVITATION = KINDS = ("credit", "invitation")
MAX_BATCH = 1000
MAX_GUESSES, GUESS_SECONDS = 10, 600
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's: no letter that reads as a digit
_LOOKALIKES = str.maketrans("OIL", "011")
_GROUPS, _GROUP = 4, 5  # 100 bits


def add(
    dollars: str = "", *, kind: str = CREDIT, count: int = 1, days: float | None = None, note: str = ""
) -> list[str]:
    """The new codes. They cannot be shown again."""
    kind = inputs.choice(kind, KINDS, "kind")
    amount = money.parse(dollars) if dollars.strip() else 0
    if kind == CREDIT and not amount:
        raise InputError("A code for credit needs an amount above zero.")
    if not 1 <= count <= MAX_BATCH:
        raise InputError(f"The count must be from 1 to {MAX_BATCH:,}.")
    if days is not None and not 0 < days <= 36_500:
        raise InputError("The days until it expires must be above 0 and at most 36,500.")
    shared = {
        "kind": kind,
        "amount": amount,
        "note": inputs.name(note, "note") if note.strip() else None,
        "expires_at": days and time.time() + days * 86_400,
    }
    made = [_new() for _ in range(count)]
    store.write(Code.insert_many({**shared, "digest": _digest(code), "hint": code[:_GROUP]} for code in made).execute)
    return made


def find(reference: str) -> Code:
    """By its id, or by the code itself. For the operator only."""
    reference = reference.strip()
    by_id = reference.isascii() and reference.isdecimal() and len(reference) < 10
    code = Code.get_or_none(Code.id == int(reference) if by_id else Code.digest == _digest(reference))
    if code is None:
        raise NotFoundError("There is no such code. `gateway code list` shows their ids.")
    return code


def listing(kind: str | None = None, limit: int = 50, offset: int = 0) -> list[dict[str, Any]]:
    """Newest first."""
    query = Code.select(Code, User).join(User, JOIN.LEFT_OUTER).order_by(Code.id.desc()).limit(limit).offset(offset)
    if kind:
        query = query.where(Code.kind == inputs.choice(kind, KINDS, "kind"))
    return [show(code) for code in query]


def show(code: Code) -> dict[str, Any]:
    return {
        "id": code.id,
        "kind": code.kind,
        "hint": f"{code.hint}-...",
        "amount": money.show(code.amount),
        "state": _state(code),
        "used_by": code.used_by.name if code.used_by else None,
        **{name: getattr(code, name) for name in ("note", "created_at", "expires_at", "used_at")},
    }


def revoke(reference: str) -> None:
    def job() -> None:
        code = find(reference)
        if code.used_at:
            raise InputError("That code has been used.")
        code.revoked = True
        code.save()

    store.write(job)


def redeem(user_id: int, typed: str, *, by_operator: bool = False) -> int:
    """The credit that was added."""
    name = f"code:{user_id}"
    if not by_operator and (wait := throttle.take(name, MAX_GUESSES, GUESS_SECONDS)):
        raise InputError(f"Too many codes were wrong. Try again in {math.ceil(wait / 60)} minutes.")

    def job() -> int:
        amount = _spend(CREDIT, typed, user_id)
        # Only wrong guesses count, yet a right one must not wipe them out.
        store.execute("UPDATE throttles SET count = count - 1 WHERE name = ? AND count > 0", (name,))
        return amount

    return store.write(job)


def spend_invitation(typed: str, user_id: int) -> None:
    """Call inside the write that adds the user, which a refusal then undoes. The caller rations sign-ups."""
    _spend(INVITATION, typed, user_id)


def _new() -> str:
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(_GROUP)) for _ in range(_GROUPS))


def _spend(kind: str, typed: str, user_id: int) -> int:
    code = Code.get_or_none(Code.digest == _digest(typed))
    if code is None:
        raise InputError("That code is not valid. Check it for a slip: it has 20 letters and digits.")
    if code.kind != kind:
        use = "an invitation, for signing up" if code.kind == INVITATION else "for credit, once you have an account"
        raise InputError(f"That code is {use}.")
    if (state := _state(code)) != "unused":
        raise InputError("That code has expired." if state == "expired" else f"That code has been {state}.")
    code.used_by, code.used_at = User.get_by_id(user_id), time.time()
    code.save()
    if code.amount:
        ledger.post(user_id, code.amount, "code", f"code:{code.id}", f"code {code.hint}-...")
    return code.amount


def _state(code: Code) -> str:
    if code.used_at or code.revoked:
        return "used" if code.used_at else "revoked"
    return "expired" if code.expires_at and code.expires_at <= time.time() else "unused"


def _digest(typed: str) -> str:
    """Letter case, spaces, dashes, full-width characters and an O for a 0 make no difference."""
    plain = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", typed[:200])).upper().translate(_LOOKALIKES)
    return hashlib.sha256(plain.encode()).hexdigest()
