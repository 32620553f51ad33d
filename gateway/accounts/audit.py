"""The audit log: who changed what. An entry never holds a secret."""

import re
from collections.abc import Mapping
from functools import reduce
from operator import or_

from gateway import store
from gateway.protocol import wire
from models import AuditEvent

_KEY = re.compile(r"sk-[\w-]{16,}")  # pasted into the wrong field
_PLAIN = re.findall(
    r"\w+",
    """name rename user user_name provider model models of alias_of prefix entry catalog_pin preset format kind flags
    upstream_model priority weight context_window stream_usage default web_search enabled unlimited is_admin key_id
    target_id amount dollars credit direction note count days expires group multiplier markup percent open_requests
    via method merchant rate currency order_id sign_up site_name low_balance
    code_id minimum maximum methods confirm long_context service_tiers upstream_cost""",
)


def record(actor: str, action: str, subject: str = "", detail: str = "") -> None:
    texts = {"actor": actor, "action": action, "subject": subject, "detail": detail}
    store.write(lambda: AuditEvent.create(**{name: wire.storable(text[:500]) for name, text in texts.items()}))


def newest(limit: int, offset: int = 0, search: str = "") -> list[AuditEvent]:
    query = AuditEvent.select().order_by(AuditEvent.id.desc()).limit(limit).offset(offset)
    if search := wire.storable(search.strip()):
        columns = (AuditEvent.actor, AuditEvent.action, AuditEvent.subject, AuditEvent.detail)
        query = query.where(reduce(or_, (column.contains(search) for column in columns)))
    return list(query)


def summary(given: Mapping[str, object]) -> str:
    """The settings of a change. A value is kept only under a name known to hold no secret; the rest are just named."""
    pieces = []
    for name, value in given.items():
        if value not in (None, "", (), []):
            plain = name in _PLAIN or name.endswith(
                ("_price", "_prices", "_timeout", "_limit", "_per_minute", "_spend")
            )
            pieces.append(f"{name}={_KEY.sub('[key]', _text(value))}" if plain else name)
    return "; ".join(pieces)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
