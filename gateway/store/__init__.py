"""The database, its one writer for each process, and the secret that encrypts what is private."""

from gateway import tasks
from gateway.inputs import InputError
from gateway.settings import Settings
from gateway.store import connections, schema, vault
from gateway.store.connections import TROUBLE, dicts, execute, rows
from gateway.store.writer import configure, write

__all__ = ["TROUBLE", "configure", "dicts", "execute", "open_store", "rows", "settings", "write"]

_settings: Settings | None = None


def open_store(chosen: Settings) -> None:
    """Create what is missing and bring the schema up to date."""
    global _settings
    _settings = chosen
    try:
        chosen.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(chosen.data_dir.iterdir()):
            chosen.data_dir.chmod(0o700)
        vault.open_vault(chosen)
        connections.connect(chosen)
    except OSError as error:
        raise InputError(f"Cannot use {chosen.data_dir} (GATEWAY_DATA_DIR): {error.strerror}.") from None
    tasks.offload(lambda: schema.migrate(chosen))


def settings() -> Settings:
    if _settings is None:
        raise RuntimeError("the store is not open")
    return _settings
