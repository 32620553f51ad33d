"""Keeping the catalog fresh. A failure changes nothing but the status."""

import contextlib
import fcntl
import json
import logging
import os
import time
import zlib
from pathlib import Path
from typing import Any

import requests

from gateway import store
from gateway.base import tasks
from gateway.base.errors import InputError
from gateway.base.parsing import timestamp
from gateway.routing.catalog import matching, models_dev
from gateway.settings import CATALOG_URL
from gateway.store import files
from models import Provider

MAX_BYTES = 32 * 1024 * 1024
FRESH_SECONDS = 24 * 3600
RETRY_SECONDS = 1800
DOWNLOAD_SECONDS = 120
_TOO_BIG = f"The catalog is larger than {MAX_BYTES // 2**20} MB."

log = logging.getLogger(__name__)


def refresh(source: str | None = None) -> dict[str, Any]:
    """Fetch the catalog from a URL or a file, keep it, and match every provider again."""
    source = (source or "").strip() or store.settings().catalog_url or CATALOG_URL
    try:
        data = _download(source) if source.lower().startswith(("http://", "https://")) else _read(source)
        entries = tasks.offload(lambda: _install(data))
    except InputError as error:
        with contextlib.suppress(OSError):
            files.write_private(_failure_path(), str(error).encode(errors="replace"))
        raise
    _failure_path().unlink(missing_ok=True)
    return _status(entries)


def refresh_if_stale() -> None:
    """For a worker's timer. The lock lets one worker try at a time."""
    with (store.settings().data_dir / "catalog.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        is_fresh = (
            models_dev.fetched_at() and tasks.offload(matching.catch_up) and _age(models_dev.path()) <= FRESH_SECONDS
        )
        if store.settings().catalog_url and not is_fresh and _age(_failure_path()) > RETRY_SECONDS:
            try:
                refresh()
            except InputError as error:
                log.warning("The catalog was not refreshed: %s", error)


def status() -> dict[str, Any]:
    return _status(models_dev.cached())


def _status(entries: models_dev.Catalog) -> dict[str, Any]:
    failure = _failure_path()
    return {
        "url": store.settings().catalog_url.partition("?")[0].rpartition("@")[2] or None,
        "fetched_at": timestamp(models_dev.fetched_at()) if entries else None,
        "stale": not entries or _age(models_dev.path()) > FRESH_SECONDS,
        "entries": len(entries),
        "models": sum(len(entry.models) for entry in entries.values()),
        "last_error": failure.read_text() if failure.exists() else None,
        "providers": [
            {"provider": row.name, "entry": row.catalog_entry, "pinned": bool(row.catalog_pin), "why": row.catalog_why}
            for row in Provider.select().order_by(Provider.id)
        ],
    }


def _install(data: bytes) -> models_dev.Catalog:
    data = _as_utf8(data)
    entries = models_dev.parse(data)
    try:
        files.write_private(models_dev.path(), data)
    except OSError as error:
        raise InputError(f"The catalog could not be saved: {error.strerror}.") from None
    matching.apply(entries, models_dev.fetched_at())
    return entries


def _as_utf8(data: bytes) -> bytes:
    """A copy carried over by hand may be gzipped, or saved by a Windows shell as UTF-16."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(_TOO_BIG)
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except (zlib.error, UnicodeError) as error:
        raise InputError(f"That is not a models.dev catalog: {error}") from None


def _download(url: str) -> bytes:
    data, give_up_at = bytearray(), time.monotonic() + DOWNLOAD_SECONDS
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
                if time.monotonic() > give_up_at:
                    raise TimeoutError
    except (OSError, ValueError) as error:
        raise InputError(
            f"The catalog could not be downloaded ({type(error).__name__}). If this host cannot reach it, save "
            "api.json elsewhere and run `gateway catalog refresh --from FILE`."
        ) from None
    return bytes(data)


def _read(source: str) -> bytes:
    try:
        with open(os.path.expanduser(source.removeprefix("file://")), "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None


def _failure_path() -> Path:
    return models_dev.path().with_suffix(".error")


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime if path.exists() else float("inf")
