"""The audit log: who changed what. An entry never holds a secret."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from peewee import JOIN, fn

from gateway import store
from gateway.protocol import wire
from models import AuditEvent, User

_KEY = re.compile(r"sk-[\w-]{16,}")  # pasted into the wrong field
_PLAIN = re.findall(
    r"\w+",
    """name rename user user_name provider model models of alias_of prefix entry catalog_pin preset format kind flags
    upstream_model priority weight context_window stream_usage default web_search enabled unlimited is_admin key_id
    target_id amount dollars credit direction note count days expires group multiplier markup percent open_requests
    via method merchant rate currency order_id sign_up site_name low_balance time_zone currency_rate quota_mb
    code_id request_id hint notice minimum maximum methods confirm long_context service_tiers upstream_cost
    providers allows first_of addresses plan subscription starts overflow price allowances region project tenant
    api_version minutes requests""",
)
_PLAIN_ENDINGS = ("_price", "_prices", "_timeout", "_limit", "_per_minute", "_spend")
_NOTHING: tuple[object, ...] = (None, "", (), [])
# How the actions begin whose subject is a user, a plan, a provider or a group. Those can be renamed.
_ACTIONS_ON = {
    "user": (
        *("user", "key", "credit", "order", "request", "code redeem", "admin", "sign up", "password", "logins"),
        *("capture", "plan buy", "plan grant", "plan refund", "plan revoke", "plan reset", "plan overflow"),
    ),
    "plan": ("plan add", "plan set"),
    "provider": ("provider", "rule"),
    "group": ("group",),
}
_MAX_TEXT = 500


@dataclass(frozen=True)
class Change:
    """A setting's old and new value."""

    before: object
    after: object


def record(actor: str, action: str, subject: str = "", detail: str = "", **columns: object) -> None:
    texts = {"actor": actor, "action": action, "subject": subject, "detail": detail}
    storable = {name: wire.storable(text[:_MAX_TEXT]) for name, text in texts.items()}
    store.write(lambda: AuditEvent.create(**storable, **columns))


def add(actor: str, action: str, subject: str, settings: Mapping[str, object], **columns: object) -> None:
    """Write the entry for a change of some settings. Call inside a write."""
    changes = json.dumps(_described(settings), ensure_ascii=False)
    record(actor, action, subject, summary(settings), changes=changes, **columns)
    if isinstance(rename := settings.get("rename"), Change) and rename.before and action.endswith(" set"):
        _follow_rename(action.split()[0], str(rename.before), str(rename.after))


def has(once: str) -> bool:
    return AuditEvent.select().where(AuditEvent.once == once).exists()


def newest(limit: int, offset: int = 0, search: str = "") -> list[AuditEvent]:
    return matching([[search]] if search.strip() else [], limit, offset)


def matching(wanted: Sequence[Sequence[str]], limit: int, offset: int = 0) -> list[AuditEvent]:
    """The newest entries that hold one text of each list. `actor_now` is the present name of the user who acted."""
    event = AuditEvent
    query = event.select(event, User.name.alias("actor_now")).join(User, JOIN.LEFT_OUTER, User.id == event.actor_id)
    columns = (event.actor, User.name, event.action, event.subject, event.renamed_to, event.detail, event.changes)
    for texts in wanted:
        query = query.where(
            reduce(or_, (column.contains(wire.storable(text.strip())) for column in columns for text in texts))
        )
    return list(query.order_by(event.id.desc()).limit(limit).offset(offset).objects())


def summary(given: Mapping[str, object]) -> str:
    """The settings of a change, with their new values, as one line."""
    return "; ".join(name if after is None else f"{name}={after}" for name, _, after in _described(given))


def _described(given: Mapping[str, object]) -> list[tuple[str, str | None, str | None]]:
    """Each setting's name, old value and new value. Values are kept only under a name known to hold no secret."""
    described: list[tuple[str, str | None, str | None]] = []
    for name, value in given.items():
        if value in _NOTHING:
            continue
        if name not in _PLAIN and not name.endswith(_PLAIN_ENDINGS):
            described.append((name, None, None))
        elif isinstance(value, Change):
            described.append((name, _text(value.before), _text(value.after)))
        else:
            described.append((name, None, _text(value)))
    return described


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return "none" if value in _NOTHING else wire.storable(_KEY.sub("[key]", text)[:_MAX_TEXT])


def _follow_rename(kind: str, old: str, new: str) -> None:
    """Note the new name on the subject's entries, but not on those of an earlier namesake that was removed."""
    event = AuditEvent
    removals = event.select(fn.MAX(event.id)).where(event.action == f"{kind} remove", event.subject == old)
    event.update(renamed_to=new).where(
        event.id > (removals.scalar() or 0),
        fn.COALESCE(event.renamed_to, event.subject) == old,
        reduce(or_, (event.action.startswith(start) for start in _ACTIONS_ON.get(kind, (kind,)))),
    ).execute()
