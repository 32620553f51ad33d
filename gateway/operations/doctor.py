"""The checks of `gateway doctor` that need no network. Each warning or failure says what to do next."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from difflib import get_close_matches

from gateway import settings, store
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.operations import backups, network_checks
from gateway.operations.check_results import CheckResult, fail, ok, warn
from gateway.routing import config_warnings
from gateway.routing.catalog import refresh
from gateway.routing.table import RoutingTable
from gateway.settings import Settings
from gateway.store import connections, opening, schema, vault
from models import PrefixRule

MIN_FREE_BYTES = 500 * 2**20
BACKUP_DAYS = 2
_MIN_SECRET = 24
_MAX_PING_SECONDS = 55  # nginx gives up after 60 s of silence


def examine(*, offline: bool = False) -> Iterator[CheckResult]:
    """Run the checks in order. One is left out if another that it depends on has failed."""
    try:
        chosen = settings.load()
    except InputError as error:
        yield fail("settings", str(error), "Correct it in the environment, or in gateway.env.")
        return
    yield from _settings(chosen)
    yield (database := _database(chosen))
    if chosen.data_dir.is_dir():
        yield from _folder(chosen)
    if database.state != "ok":
        return
    yield _ledger()
    yield _backups(chosen)
    yield _catalog(chosen)
    if problem := vault.problem():
        yield fail("secret", problem.without_hint, problem.removeprefix(problem.without_hint).strip())
        return
    yield ok("secret", "It is this database's.")
    table = RoutingTable()
    yield from _models(table)
    if not offline:
        with ThreadPoolExecutor(16) as pool:
            yield from pool.map(lambda check: check(), network_checks.checks(chosen, table))


def _settings(chosen: Settings) -> Iterator[CheckResult]:
    found = []
    if 0 < len(chosen.secret_key) < _MIN_SECRET:
        found.append(("GATEWAY_SECRET_KEY is short enough to guess.", "Keep the database and its backups private."))
    if max(chosen.ping_seconds, chosen.status_seconds) > _MAX_PING_SECONDS:
        advice = f"Keep GATEWAY_PING_SECONDS and GATEWAY_STATUS_SECONDS under {_MAX_PING_SECONDS}."
        found.append(("A proxy may cut a slow reply before its first heartbeat.", advice))
    if chosen.public_url.startswith("http://") and chosen.public_url != chosen.local_url:
        found.append(("The public URL is not HTTPS, so keys travel in the clear.", "Put a tunnel or nginx in front."))
    for role in (settings.PROXY, settings.METRICS):
        bind = os.environ.get(f"GATEWAY_{role}_BIND", "").strip()
        if bind.startswith(("0.0.0.0:", "[::]:")):
            found.append((f"GATEWAY_{role}_BIND trusts its callers, and is open to all.", "Bind it to 127.0.0.1."))
    for name in os.environ.keys() - settings.NAMES:
        if name.upper().startswith("GATEWAY") and (meant := get_close_matches(name.upper(), settings.NAMES, 1, 0.8)):
            found.append((f"{name} is not a setting, and is ignored.", f"Did you mean {meant[0]}?"))
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        if os.environ.get(name) and not os.access(os.environ[name], os.R_OK):
            found.append((f"{name} names no readable file, so HTTPS calls will fail.", "Correct it, or unset it."))
    yield from [warn("settings", *pair) for pair in found] or [ok("settings", "They are valid.")]


def _database(chosen: Settings) -> CheckResult:
    try:
        opening.connect(chosen)
        applied, pending = schema.status(connections.current())
        if applied and pending:
            advice = "Run `gateway deploy check`, which backs up and migrates, then reload the gateway."
            return fail("database", f"Migration {pending[0]} has not run.", advice)
        store.open_store(chosen)
        if connections.is_sqlite() and (verdict := store.rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            advice = "Stop the gateway, and run `gateway restore FILE --force`."
            return fail("database", f"It is damaged: {' '.join(verdict.split())}", advice)
        store.write(lambda: store.execute("UPDATE versions SET health = health"))
    except InputError as error:
        return fail("database", str(error), "Put that right; the gateway cannot start until then.")
    except store.DB_ERRORS as error:
        first = "it is running" if chosen.database_url else "this user can write to it and to its folder"
        advice = f"Check that {first}, that the disk has room, and that nothing else holds its write lock."
        return fail("database", opening.cannot_open(chosen, error), advice)
    return ok("database", f"{'SQLite' if connections.is_sqlite() else 'PostgreSQL'} takes writes and is up to date.")


def _folder(chosen: Settings) -> Iterator[CheckResult]:
    folder = chosen.data_dir
    private = [folder / vault.FILE_NAME, *folder.glob("*.txt"), *folder.glob("*.db*"), *folder.glob("backups/*")]
    modes = {}
    for path in (folder, *private):
        with suppress(FileNotFoundError):
            modes[path] = path.stat()
    if exposed := [path for path, mode in modes.items() if mode.st_mode & 0o077]:
        yield fail("files", f"Other users can reach {exposed[0]}.", f"Run: chmod -R go= {folder}")
    elif foreign := [path for path, mode in modes.items() if mode.st_uid != modes[folder].st_uid]:
        advice = f"Run: chown -R --reference={folder} {folder}"
        yield fail("files", f"{foreign[0]} belongs to another user than its folder.", advice)
    else:
        yield ok("files", f"{folder} is private.")
    if (free := shutil.disk_usage(folder).free) < MIN_FREE_BYTES:
        yield warn("disk", f"Only {free // 2**20} MB are free.", "Delete old backups, or run `gateway log prune`.")


def _ledger() -> CheckResult:
    summary = backups.summarize_ledger()
    if summary.wrong:
        advice = "`gateway ledger verify` shows the differences. Compare them with the last backup."
        return fail("ledger", f"The books do not balance for {', '.join(summary.wrong[:5])}.", advice)
    return ok("ledger", f"{summary}; every balance equals its entries.")


def _backups(chosen: Settings) -> CheckResult:
    newest = max((path.stat().st_mtime for path in (chosen.data_dir / opening.BACKUPS).glob("*.db")), default=0)
    if time.time() - newest > BACKUP_DAYS * 86_400:
        advice = "Run `gateway backup`, and `systemctl enable --now gateway-backup.timer`."
        return warn("backups", f"The data folder has none from the last {BACKUP_DAYS} days.", advice)
    return ok("backups", f"The newest is {(time.time() - newest) / 3600:.0f} hours old.")


def _catalog(chosen: Settings) -> CheckResult:
    status = refresh.status()
    if not status["stale"]:
        return ok("catalog", f"{status['models']} models, fetched at {status['fetched_at']}.")
    age = f"It is old, from {status['fetched_at']}." if status["fetched_at"] else "There is none."
    why = status["last_error"] or ("" if chosen.catalog_url else "Automatic refresh is off.")
    return warn("catalog", f"{age} {why}".strip(), "Run `gateway catalog refresh`, with `--from FILE` if it fails.")


def _models(table: RoutingTable) -> Iterator[CheckResult]:
    if not table.upstreams:
        yield warn("models", "No provider is set up.", "Run `gateway setup`.")
        return
    notes = [
        warn("models", note, "Change it with `gateway model set`.")
        for name, mapping in table.mappings.items()
        if mapping["enabled"]
        for note in config_warnings.for_model(name, table)
    ]
    by_prefix = {rule.provider for rule in PrefixRule.select()} if table.tiers["prefix"] else set()
    notes += [
        warn("models", note, "Run `gateway catalog refresh`, or give it prices with `gateway provider set`.")
        for upstream in table.upstreams.values()
        if upstream.active and inputs.fold(upstream.name) in by_prefix
        for note in config_warnings.for_provider(upstream)
    ]
    notes += [
        warn(
            "models", note, "Set their prices with `gateway model set`, or run `gateway provider set --forget-prices`."
        )
        for upstream in table.upstreams.values()
        for note in config_warnings.for_kept_prices(upstream)
    ]
    yield from notes or [ok("models", "None lacks a price.")]
