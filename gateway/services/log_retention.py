"""Deleting old requests from the log."""

from gateway.base.errors import InputError
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.usage import request_log


def prune(actor: Actor, days: float) -> int:
    """Delete requests older than so many days, and return how many. That takes many writes, so the entry is first."""
    if days < 0:
        raise InputError("The days to keep must be 0 or more.", code="prune_days_range")
    actors.record(actor, "log prune", "", {"days": f"{days:g}"})
    return request_log.prune(days)
