"""Keeping the catalog fresh. A failure changes nothing but the status."""

import fcntl
import logging
import time
import zlib
from pathlib import Path
from typing import Any

import requests

from gateway import store, tasks
from gateway.billing.reports import timestamp
from gateway.inputs import InputError
from gateway.routing import catalog, matching
from gateway.settings import CATALOG_URL
from gateway.store import files
from models import Provider

MAX_BYTES = 32 * 1024 * 1024
FRESH_SECONDS = 24 * 3600
RETRY_SECONDS = 3600
DOWNLOAD_SECONDS = 120
_TOO_BIG = f"The catalog is larger than {MAX_BYTES // 2**20} MB."

log = logging.getLogger(__name__)


def refresh(source: str | None = None) -> dict[str, Any]:
    """Fetch the catalog from a URL or a file, keep it, and match every provider again."""
    source = (source or store.settings().catalog_url or CATALOG_URL).strip()
    try:
        data = _download(source) if source.lower().startswith(("http://", "https://")) else _read(Path(source))
        tasks.offload(lambda: _install(data))
    except InputError as error:
        files.write_private(_failure_path(), str(error).encode(errors="replace"))
        raise
    _failure_path().unlink(missing_ok=True)
    return tasks.offload(status)


def refresh_if_stale() -> None:
    """For a worker's timer. The lock lets one worker try at a time."""
    with (store.settings().data_dir / "catalog.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if _age(catalog.path()) > FRESH_SECONDS and _age(_failure_path()) > RETRY_SECONDS:
            try:
                refresh()
            except InputError as error:
                log.warning("The catalog was not refreshed: %s", error)


def status() -> dict[str, Any]:
    entries, failure = catalog.cached(), _failure_path()
    return {
        "url": store.settings().catalog_url.partition("?")[0].rpartition("@")[2] or None,
        "fetched_at": timestamp(catalog.path().stat().st_mtime) if entries else None,
        "stale": not entries or _age(catalog.path()) > FRESH_SECONDS,
        "entries": len(entries),
        "models": sum(len(entry.models) for entry in entries.values()),
        "last_error": failure.read_text() if failure.exists() else None,
        "providers": [
            {"provider": row.name, "entry": row.catalog_entry, "pinned": bool(row.catalog_pin), "why": row.catalog_why}
            for row in Provider.select().order_by(Provider.id)
        ],
    }


def _install(data: bytes) -> None:
    entries = catalog.parse(data)
    if not any(catalog.describe(entry, model) for entry in entries.values() for model in entry.models):
        raise InputError("That is not a models.dev catalog: none of its models can be read.")
    store.configure(lambda: matching.rematch(entries))
    files.write_private(catalog.path(), data)


def _download(url: str) -> bytes:
    data = bytearray()
    try:
        with (
            tasks.deadline(DOWNLOAD_SECONDS),
            requests.get(url, stream=True, timeout=30, allow_redirects=False) as reply,
        ):
            if reply.status_code != 200:
                raise InputError(f"The catalog's server answered with status {reply.status_code}.")
            for chunk in reply.iter_content(65_536):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise InputError(_TOO_BIG)
    except OSError as error:
        raise InputError(
            f"The catalog could not be downloaded ({type(error).__name__}). If this host cannot reach it, save "
            "api.json elsewhere and run `gateway catalog refresh --from FILE`."
        ) from None
    return bytes(data)


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if path.suffix.lower() == ".gz":
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_BYTES + 1)
    except (OSError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(_TOO_BIG)
    return data.removeprefix(b"\xef\xbb\xbf")


def _failure_path() -> Path:
    return catalog.path().with_suffix(".error")


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime if path.exists() else float("inf")
