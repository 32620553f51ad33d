"""Keeping the catalog fresh. A failure changes nothing but the status."""

import contextlib
import fcntl
import json
import logging
import os
import secrets
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import requests

from gateway import store
from gateway.base import messages, tasks
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.base.parsing import timestamp
from gateway.routing.catalog import matching, models_dev
from gateway.settings import CATALOG_URL
from gateway.store import files
from models import Provider

MAX_BYTES = 32 * 1024 * 1024
FRESH_SECONDS = 24 * 3600
RETRY_SECONDS = 1800
DOWNLOAD_SECONDS = 120
_TOO_BIG = Message("The catalog is larger than {size} MB.", code="catalog_too_large", size=MAX_BYTES // 2**20)

log = logging.getLogger(__name__)


class ProviderMatch(TypedDict):
    provider: str
    entry: str | None
    pinned: bool
    why: str | None


class CatalogStatus(TypedDict):
    url: str | None
    fetched_at: str | None
    stale: bool
    entries: int
    models: int
    last_error: str | None
    providers: list[ProviderMatch]


def refresh(source: str | None = None, record: Callable[[], None] = lambda: None) -> CatalogStatus:
    """Fetch the catalog from a URL or a file, keep it, and match every provider again.

    `record` runs in the transaction that stores the matches. If it fails, the old catalog stays.
    """
    source = (source or "").strip() or store.settings().catalog_url or CATALOG_URL
    try:
        data = _download(source) if source.lower().startswith(("http://", "https://")) else _read(source)
        entries = tasks.offload(lambda: _install(data, record))
    except InputError as error:
        with contextlib.suppress(OSError):
            files.write_private(_failure_path(), json.dumps(messages.to_stored(error.message)).encode())
        raise
    _failure_path().unlink(missing_ok=True)
    return _status(entries)


def refresh_if_stale() -> None:
    """Refresh a catalog that is over a day old. Every worker's timer calls this; a lock lets one try at a time."""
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


def status() -> CatalogStatus:
    return _status(models_dev.cached())


def _status(entries: models_dev.Catalog) -> CatalogStatus:
    return {
        "url": store.settings().catalog_url.partition("?")[0].rpartition("@")[2] or None,
        "fetched_at": timestamp(models_dev.fetched_at()) if entries else None,
        "stale": not entries or _age(models_dev.path()) > FRESH_SECONDS,
        "entries": len(entries),
        "models": sum(len(entry.models) for entry in entries.values()),
        "last_error": _last_error(),
        "providers": [
            {
                "provider": row.name,
                "entry": row.catalog_entry,
                "pinned": bool(row.catalog_pin),
                "why": matching.reason(row),
            }
            for row in list(Provider.select().order_by(Provider.id))
        ],
    }


def _last_error() -> str | None:
    if not _failure_path().exists():
        return None
    text = _failure_path().read_text()
    # An earlier release wrote the sentence itself.
    return messages.from_stored(json.loads(text)) if text.startswith("{") else text


def _install(data: bytes, record: Callable[[], None]) -> models_dev.Catalog:
    """The new file is written aside, and takes the old one's place as the last step of the transaction."""
    data = _as_utf8(data)
    entries = models_dev.parse(data)
    staged = models_dev.path().with_suffix(f".{secrets.token_hex(4)}.new")

    def finish() -> None:
        record()
        staged.replace(models_dev.path())

    try:
        files.write_private(staged, data)
        matching.apply(entries, staged.stat().st_mtime, finish)
    except OSError as error:
        raise InputError(
            "The catalog could not be saved: {reason}.", code="catalog_not_saved", reason=error.strerror
        ) from None
    finally:
        staged.unlink(missing_ok=True)
    return entries


def _as_utf8(data: bytes) -> bytes:
    """Decode a catalog file. A copy made by hand may be gzipped, or saved by a Windows shell as UTF-16."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(_TOO_BIG)
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except (zlib.error, UnicodeError) as error:
        raise models_dev.not_a_catalog(error) from None


def _download(url: str) -> bytes:
    data, give_up_at = bytearray(), time.monotonic() + DOWNLOAD_SECONDS
    try:
        with (
            tasks.deadline(DOWNLOAD_SECONDS),
            requests.get(url, stream=True, timeout=30, allow_redirects=False) as reply,
        ):
            if reply.status_code != 200:
                raise InputError(
                    "The catalog's server answered with status {status}.",
                    code="catalog_server_status",
                    status=reply.status_code,
                )
            for chunk in reply.iter_content(65_536):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise InputError(_TOO_BIG)
                if time.monotonic() > give_up_at:
                    raise TimeoutError
    except (OSError, ValueError) as error:
        raise InputError(
            "The catalog could not be downloaded ({reason}). If this host cannot reach it, use a mirror.",
            code="catalog_download_failed",
            hint="Or save api.json elsewhere and run `gateway catalog refresh --from FILE`.",
            reason=type(error).__name__,
        ) from None
    return bytes(data)


def _read(source: str) -> bytes:
    try:
        with open(os.path.expanduser(source.removeprefix("file://")), "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            "Cannot read {path}: {reason}.", code="catalog_file_unreadable", path=source, reason=error.strerror
        ) from None


def _failure_path() -> Path:
    return models_dev.path().with_suffix(".error")


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime if path.exists() else float("inf")
