"""Codes that work once: for credit, or as an invitation to sign up, which may bring credit too."""

import hashlib
import re
import secrets
import time
import unicodedata
from typing import TypedDict

from peewee import JOIN

from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import Message, term
from gateway.billing import ledger, money
from gateway.protocol import wire
from models import Code, User

CREDIT, INVITATION = KINDS = ("credit", "invitation")
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's: no letter that reads as a digit
_LOOKALIKES = str.maketrans("OIL", "011")
_GROUPS, _GROUP = 4, 5  # 100 bits


class CodeRow(TypedDict):
    id: int
    kind: str
    hint: str
    amount: str
    state: str
    used_by: str | None
    note: str | None
    created_at: float
    expires_at: float | None
    used_at: float | None


def create(count: int, kind: str, amount: int, note: str | None, expires_at: float | None) -> list[str]:
    """Store new codes, and return them. Call inside a write."""
    shared = {"kind": kind, "amount": amount, "note": note, "expires_at": expires_at}
    made = [_new() for _ in range(count)]
    Code.insert_many({**shared, "digest": _digest(code), "hint": code[:_GROUP]} for code in made).execute()
    return made


def digest_and_hint(text: str) -> tuple[str, str]:
    """How a code that was issued elsewhere is stored."""
    return _digest(text), _plain(text)[:_GROUP]


def check_not_used(code: Code) -> None:
    if code.used_at:
        raise InputError("That code has been used.", code="code_used")


def note_as_message(note: str) -> Message:
    """The ledger note of a redeemed code, which ends in the code's hint."""
    return Message("code {start}", code="note.code", start=note.rpartition(" ")[2])


def find(reference: str) -> Code:
    """Find a code by its id, or by the code itself. For the operator only."""
    reference = reference.strip()
    by_id = reference.isascii() and reference.isdecimal() and len(reference) < 10
    code = Code.get_or_none(Code.id == int(reference) if by_id else Code.digest == _digest(reference))
    if code is None:
        raise NotFoundError(
            "There is no such code.", code="code_not_found", hint="`gateway code list` shows their ids."
        )
    return code


def listing(kind: str | None = None, limit: int = 50, offset: int = 0, search: str = "") -> list[CodeRow]:
    """Newest first. `search` finds a whole code, its start, or part of its note or of its user's name."""
    query = Code.select(Code, User).join(User, JOIN.LEFT_OUTER).order_by(Code.id.desc()).limit(limit).offset(offset)
    if kind:
        query = query.where(Code.kind == inputs.choice(kind, KINDS, term("kind")))
    if text := wire.storable(search.strip()):
        found = (Code.digest == _digest(text)) | Code.note.contains(text) | User.folded.contains(inputs.fold(text))
        start = _plain(text)
        query = query.where(found | Code.hint.startswith(start[:_GROUP]) if start else found)
    return [show(code) for code in query]


def has_unused(kind: str) -> bool:
    in_time = Code.expires_at.is_null() | (Code.expires_at > time.time())
    return Code.select().where(Code.kind == kind, Code.used_at.is_null(), ~Code.revoked, in_time).exists()


def show(code: Code) -> CodeRow:
    return {
        "id": code.id,
        "kind": code.kind,
        "hint": f"{code.hint}-...",
        "amount": money.show(code.amount),
        "state": _state(code),
        "used_by": code.used_by.name if code.used_by else None,
        "note": code.note,
        "created_at": code.created_at,
        "expires_at": code.expires_at,
        "used_at": code.used_at,
    }


def _new() -> str:
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(_GROUP)) for _ in range(_GROUPS))


def spend(kind: str, typed: str, user_id: int) -> Code:
    """Use up a code, and credit its amount to the user. Call inside a write."""
    code = Code.get_or_none(Code.digest == _digest(typed))
    if code is None:
        raise InputError(
            "That code is not valid. Check it for a slip: it has 20 letters and digits.", code="code_invalid"
        )
    if code.kind != kind:
        if code.kind == INVITATION:
            raise InputError("That code is an invitation, for signing up.", code="code_is_invitation")
        raise InputError("That code is for credit, once you have an account.", code="code_is_credit")
    check_not_used(code)
    if code.revoked:
        raise InputError("That code has been revoked.", code="code_revoked")
    if _state(code) == "expired":
        raise InputError("That code has expired.", code="code_expired")
    code.used_by, code.used_at = User.get_by_id(user_id), time.time()
    code.save()
    if code.amount:
        ledger.post(user_id, code.amount, "code", f"code:{code.id}", f"code {code.hint}-...")
    return code


def _state(code: Code) -> str:
    if code.used_at or code.revoked:
        return "used" if code.used_at else "revoked"
    return "expired" if code.expires_at and code.expires_at <= time.time() else "unused"


def _digest(typed: str) -> str:
    """A code as it is stored."""
    return hashlib.sha256(_plain(typed).encode()).hexdigest()


def _plain(typed: str) -> str:
    """A code in its normal form. Letter case, spaces, dashes, wide characters and O for 0 make no difference."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", typed[:200])).upper().translate(_LOOKALIKES)
