"""The database, its one writer for each process, and the secret that encrypts what is private."""

from gateway.base import tasks
from gateway.settings import Settings
from gateway.store import opening
from gateway.store.connections import DB_ERRORS, dicts, execute, rows
from gateway.store.writer import configure, write

__all__ = ["DB_ERRORS", "configure", "dicts", "execute", "open_store", "rows", "settings", "write"]

_settings: Settings | None = None


def open_store(chosen: Settings) -> None:
    """Create what is missing and bring the schema up to date."""
    global _settings
    _settings = chosen
    opening.connect(chosen)
    tasks.offload(lambda: opening.prepare(chosen))


def settings() -> Settings:
    if _settings is None:
        raise RuntimeError("the store is not open")
    return _settings
