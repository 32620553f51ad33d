"""Turning the capture of a key's requests on and off."""

import time

from gateway import store
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.usage import captures
from models import ApiKey

DEFAULT_MINUTES, MAX_MINUTES = 60, 24 * 60


def parse_minutes(text: str) -> int:
    return parsing.count(text, term("number of minutes"), MAX_MINUTES) if text.strip() else DEFAULT_MINUTES


def start(actor: Actor, key: ApiKey, minutes: int = DEFAULT_MINUTES) -> float:
    """Capture the key's requests for so many minutes from now. Returns the time at which that ends."""
    until = time.time() + parse_minutes(str(minutes)) * 60

    def job() -> None:
        if not ApiKey.update(capture_until=until).where(ApiKey.id == key.id, ~ApiKey.revoked).execute():
            raise InputError("A revoked key makes no requests to capture.", code="capture_of_revoked_key")
        actors.record(actor, "capture start", key.user.name, {"key_id": key.id, "minutes": minutes})

    store.write(job)
    return until


def stop(actor: Actor, key: ApiKey) -> None:
    """Capture no more, not even the requests that are under way. What was captured stays until it expires."""

    def job() -> None:
        ApiKey.update(capture_until=None).where(ApiKey.id == key.id).execute()
        actors.record(actor, "capture stop", key.user.name, {"key_id": key.id})

    store.write(job)


def remove(actor: Actor, key: ApiKey) -> int:
    """Delete what was captured of a key, and return the number of requests."""

    def job() -> int:
        count = captures.delete(key.id)
        actors.record(actor, "capture remove", key.user.name, {"key_id": key.id, "requests": count})
        return count

    return store.write(job)
