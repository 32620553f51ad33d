"""`gateway deploy`, `doctor`, `backup`, `restore`, `database` and `secret`."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gateway import settings, store
from gateway.base.errors import InputError
from gateway.cli import common
from gateway.cli.common import Group, StorelessCommand
from gateway.operations import backups, deploy
from gateway.services import actors
from gateway.services.actors import COMMAND_LINE
from gateway.store import vault

_PORT = click.IntRange(1, 65_532)
_force = click.option("--force", is_flag=True, help="Replace a database that holds data; a copy of it is kept.")


@click.command(cls=StorelessCommand)
@click.argument("file", default="")
@click.option("--without-secret", is_flag=True, help="Leave out the secret that decrypts upstream keys.")
@click.option("--keep", type=click.IntRange(1), help="Then delete all but this many of the folder's dated backups.")
def backup(file: str, without_secret: bool, keep: int | None) -> None:
    """Take a verified copy while the gateway runs, and print its path.

    FILE may be a folder, or - for standard output. By default it is `backups` in the data folder.
    """
    store.open_store(settings.load())
    secret = b"" if without_secret else backups.secret_file()
    with _file_errors(file, "gateway backup - > FILE"):
        if file.strip() == "-":
            if sys.stdout.isatty():
                raise InputError("A backup is not text. Send it to a file or a pipe.", code="backup_to_terminal")
            summary = backups.send(sys.stdout.buffer, secret)
        else:
            if file.strip().endswith("/"):
                _path(file).mkdir(mode=0o700, exist_ok=True)
            path = backups.destination(_path(file) if file.strip() else None)
            for old in backups.make_room(path.parent) if keep else ():
                common.warn(f"The disk is nearly full, so {old.name} was deleted early.")
            summary = backups.save(path, secret)
            click.echo(path)
            if keep and not summary.wrong and backups.holds_data():
                backups.delete_old(path.parent, keep)
    try:
        actors.record(COMMAND_LINE, "backup", "", {"secret": bool(secret) or None})
    except store.DB_ERRORS as error:  # a database that takes no writes needs its backup all the more
        common.warn(f"The backup is not in the audit trail: {error}")
    if secret:
        common.note("The secret is inside: whoever has this file can read your upstream and payment keys.")
    elif problem := vault.problem():
        common.warn(f"The secret is NOT inside. {problem}")
    else:
        where = "GATEWAY_SECRET_KEY" if store.settings().secret_key else "the `secret` file in the data folder"
        common.note(f"The secret is NOT inside. Keep {where} too: without it, upstream and payment keys are lost.")
    if summary.wrong:
        raise InputError(
            "The backup was made, but the books do not balance for {names}.",
            code="backup_made_unbalanced",
            names=", ".join(summary.wrong[:5]),
        )
    common.note(f"Verified: {summary}.")


@click.command(cls=StorelessCommand)
@click.argument("file")
@_force
@click.option("--unbalanced", is_flag=True, help="Take a backup whose balances do not equal its ledger.")
def restore(file: str, force: bool, unbalanced: bool) -> None:
    """Put a backup in place, on either database. FILE may be - for standard input. Stop the gateway first."""
    source = sys.stdin.buffer if file.strip() == "-" else _path(file)
    with _file_errors(file, "gateway restore - < FILE"):
        _report(backups.restore(settings.load(), source, force=force, unbalanced=unbalanced, actor=COMMAND_LINE))


@click.group(cls=Group)
def database() -> None:
    """The database as a whole."""


@database.command(cls=StorelessCommand)
@click.argument("url", default="")
@_force
def move(url: str, force: bool) -> None:
    """Copy this SQLite installation into PostgreSQL, and verify its ledger. URL is GATEWAY_DATABASE_URL by default."""
    chosen = settings.load()
    with _file_errors(str(chosen.data_dir)):
        url = settings.database_url(common.secret(url)) or chosen.database_url
        _report(backups.move(chosen, url, force=force, actor=COMMAND_LINE))
    common.note("Start each gateway with this URL in GATEWAY_DATABASE_URL, and with this installation's secret.")


@click.group(cls=Group)
def secret() -> None:
    """The secret that encrypts upstream and payment keys."""


@secret.command()
@click.confirmation_option(prompt="Delete all that the lost secret encrypted? Accounts and the ledger are kept.")
def reset() -> None:
    """Go on with a new secret after the old one was lost."""
    for lost in backups.reset_secret(store.settings(), actor=COMMAND_LINE):
        click.echo(f"Enter again: {lost}")


@click.command(cls=StorelessCommand)
@click.option("--offline", is_flag=True, help="Leave out the checks that use the network.")
@common.as_json
def doctor(offline: bool, as_json: bool) -> None:
    """Check the installation from end to end. Exits 1 if a check fails; a warning alone exits 0."""
    from gateway.operations.doctor import examine

    results = []
    for result in examine(offline=offline):
        results.append(result)
        if not as_json:
            text = "".join(c if c.isprintable() else " " for c in f"{result.check}: {result.detail}")
            click.echo(f"{result.state if result.state == 'ok' else result.state.upper():5} {text}")
            if result.advice:
                click.echo(f"      -> {result.advice}")
    if as_json:
        common.print_json([asdict(result) for result in results])
    sys.exit(any(result.state == "fail" for result in results))


@click.group("deploy", cls=Group)
def deploy_group() -> None:
    """Files and checks for running under systemd."""


@deploy_group.command(cls=StorelessCommand, context_settings={"show_default": True})
@click.argument("folder", metavar="DIR")
@click.option("--domain", required=True, metavar="HOST", help="The public host name.")
@click.option("--front", default="cloudflared", help="What takes the public's requests: cloudflared or nginx.")
@click.option("--protocol", default="auto", help="cloudflared's: auto, quic or http2.")
@click.option("--ssh-relay", default="", metavar="USER@HOST[:PORT]", help="A machine that takes payment callbacks.")
@click.option("--relay-domain", default="", metavar="HOST", help="Its HTTPS name, if not the one above.")
@click.option("--relay-port", type=_PORT, default=9100, help="The tunnel's loopback port there.")
@click.option("--port", type=_PORT, default=8080, help="The first of the gateway's four loopback ports.")
@click.option("--user", default="gateway", help="The service's account.")
@click.option("--tunnel-user", default="gateway-tunnel", help="The SSH tunnel's account.")
@click.option("--config-dir", default="/etc/llm-gateway")
@click.option("--data-dir", default="/var/lib/llm-gateway")
@click.option("--cloudflared", default=lambda: shutil.which("cloudflared") or "/usr/bin/cloudflared", metavar="PATH")
def render(folder: str, **given: Any) -> None:
    """Write the units and configuration for a server into DIR. The units run this very installation."""
    if not folder.strip() or _path(folder).is_file():
        raise InputError("DIR must name a folder. It is made if it is missing.", code="bad_deploy_folder")
    with _file_errors(folder):
        for path in deploy.render(deploy.Plan(**given), _path(folder)):
            click.echo(path)
    if deploy.is_in_a_home():
        common.warn("This installation lies in a home folder, which the services cannot see. Use deploy/install.sh.")


@deploy_group.command(cls=StorelessCommand)
def check() -> None:
    """Do all that a worker does to start, migrations included, but serve nothing."""
    from gateway.web import create_app

    create_app(timed_jobs=False)


def _path(typed: str) -> Path:
    return Path(typed.strip()).expanduser()


@contextmanager
def _file_errors(typed: str, as_root: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = f"Let the shell open it: {as_root}" if as_root and isinstance(error, PermissionError) else ""
        path = typed.strip() or error.filename
        raise InputError(
            "Cannot use {path}: {said}.", code="path_unusable", path=path, said=error.strerror, hint=hint
        ) from None


def _report(restored: backups.Restored) -> None:
    click.echo(f"Copied and verified: {restored.summary}.")
    if restored.replaced:
        common.note(f"What was there before is in {restored.replaced}")
    if restored.secret_problem:
        common.warn(f"The gateway will not start yet. {restored.secret_problem}")


COMMANDS = (backup, restore, database, secret, doctor, deploy_group)
