"""The settings for stored responses: whether they are kept, for how long, and each account's quota."""

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from gateway import store
from gateway.base import parsing
from gateway.base.messages import term
from gateway.conversations import policy
from gateway.services import actors
from gateway.services.actors import Actor

PARSERS: parsing.Parsers = {
    "days": lambda text: parsing.count(text, term("days to keep"), 3650),
    "quota_mb": lambda text: parsing.count(text, term("quota in MB"), 1_000_000),
}


class StorageChange(Struct, frozen=True, kw_only=True):
    enabled: bool | UnsetType = UNSET
    days: int | UnsetType = UNSET
    quota_mb: int | UnsetType = UNSET


def current() -> dict[str, object]:
    """The settings, and what all accounts have stored."""
    return asdict(policy.read()) | {"stored_bytes": policy.total_size()}


def update(actor: Actor, change: StorageChange) -> None:
    def job() -> None:
        before = policy.read()
        after = replace(before, **{name: value for name, value in asdict(change).items() if value is not UNSET})
        policy.save(after)
        actors.record(actor, "stored-responses set", "", actors.differences(asdict(before), asdict(after)))

    store.write(job)
