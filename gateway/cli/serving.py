"""Starting the gateway, and pointing clients at it."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import gateway
from gateway import settings, store
from gateway.base.errors import InputError
from gateway.cli import cloud_options, common, model_warnings, price_options
from gateway.cli.common import COUNT, Command, StorelessCommand
from gateway.clients import client_settings
from gateway.routing import presets
from gateway.routing.table import RoutingTable
from gateway.services import cloud_settings, first_start, option_parsing
from gateway.services.actors import COMMAND_LINE
from gateway.store import vault
from models import Provider

_CLIENT_LIST = "\n  ".join(client_settings.CLIENTS)
_first_model = common.combine(
    click.option("--provider", help=f"A first provider: {', '.join(presets.PRESETS)}, or any name with --base-url."),
    click.option("--key", "keys", multiple=True, help="Its key; - reads standard input."),
    click.option("--base-url"),
    cloud_options.options,
    click.option("--format", "wire_format", metavar="FORMAT"),
    click.option("--model", help="The default model. A known provider suggests one."),
    click.option("--context-window", type=COUNT),
    click.option("--output-limit", type=COUNT),
    price_options.options,
)


@click.command(cls=StorelessCommand)
@click.option("--bind", metavar="HOST:PORT", help="Overrides GATEWAY_BIND.")
@click.option("--workers", metavar="N", help="Overrides GATEWAY_WORKERS.")
@_first_model
def serve(bind: str | None, workers: str | None, **given: Any) -> None:
    """Run the gateway. The first start also sets it up."""
    environ = os.environ | {
        name: value for name, value in (("GATEWAY_BIND", bind), ("GATEWAY_WORKERS", workers)) if value
    }
    chosen = settings.load(environ)
    store.open_store(chosen)
    vault.check()
    first_start.check_address(chosen.bind)
    _set_up(given, ask=not Provider.select().exists())
    common.note(f"Serving on {chosen.public_url}, with data in {chosen.data_dir}")
    root = Path(gateway.__file__).parents[1]
    config = next(path for path in (root / "gateway/gunicorn.conf.py", root / "gunicorn.conf.py") if path.exists())
    # Started from the package's own folder, so that a stray app.py or models.py cannot stand in for ours.
    os.chdir(root)
    sys.stdout.flush()
    command = [sys.executable, "-m", "gunicorn", "--config", str(config), "app:app"]
    os.execve(sys.executable, command, environ | {"GATEWAY_DATA_DIR": str(chosen.data_dir)})


@click.command(cls=Command)
@_first_model
def setup(**given: Any) -> None:
    """Add a provider and a default model, asking at a terminal for what the options leave out."""
    if not (given["provider"] or given["base_url"] or sys.stdin.isatty()):
        raise InputError("Give --provider and --key, or run this at a terminal.", code="setup_needs_provider")
    _set_up(given, ask=True)


@click.command(cls=Command, epilog=f"\b\nCLIENT is one of:\n  {_CLIENT_LIST}")
@click.argument("client")
@click.option("--model", help="By default, the default model.")
@click.option("--key", help="The customer's key, to fill in; - reads standard input.")
@click.option("--shell", default="sh", metavar="sh|powershell", help="The shell that it will be pasted into.")
@common.as_json
def connect(client: str, model: str | None, key: str | None, shell: str, as_json: bool) -> None:
    """Print settings for a coding agent, a library or an app."""
    found = client_settings.for_client(client, RoutingTable(), model, key and common.secret(key), shell)
    if as_json:
        common.print_json(asdict(found))
    else:
        click.echo(found.as_text(shell))
    if not key:
        common.note(f"\nReplace {client_settings.KEY_PLACEHOLDER} with a key from `gateway key add USER`.")


def _set_up(given: dict[str, Any], *, ask: bool) -> None:
    given = given | {"keys": common.secrets(given["keys"]) + given["key_files"]}
    if given["base_url"] and not given["provider"]:
        given["provider"] = presets.at_host(given["base_url"].strip()) or "default"
    if ask and sys.stdin.isatty() and not (given["provider"] and given["keys"]):
        _ask_until_added(given)
    elif given["provider"]:
        _add(given)
    elif any(given.values()):
        raise InputError(
            "These options describe a first provider, so they need --provider or --base-url.",
            code="setup_options_need_provider",
        )
    if welcome := first_start.make_owner():
        if sys.stdout.isatty():
            click.echo(f"\n{welcome}")
        else:
            click.echo(f"The owner's key and settings for Claude Code are in {first_start.save(welcome)}")


def _ask_until_added(given: dict[str, Any]) -> None:
    known = f"Known providers: {', '.join(presets.PRESETS)}. Any other name works with a base URL."
    common.note(f"Adding the provider {given['provider']}." if given["provider"] else known)
    while True:
        answers = dict(given)
        answers["provider"] = given["provider"] or _ask("Provider (empty to skip)", "")
        if not answers["provider"].strip():
            return None
        if "://" in answers["provider"]:
            answers["base_url"] = answers["provider"].strip()
            answers["provider"] = presets.at_host(answers["base_url"]) or "default"
        preset = presets.named(answers["provider"])
        cloud = presets.cloud_of(preset)
        if cloud and "region" in cloud.settings:
            answers["region"] = given["region"] or _ask("Region")
        elif not (answers["base_url"] or (preset and not cloud)):
            answers["base_url"] = _ask("Base URL")
        if not (given["keys"] or presets.is_local(answers["provider"])):
            answers["keys"] = [click.prompt("Its API key", hide_input=True, err=True)]
        suggestion = first_start.suggested_model(answers["provider"], answers["base_url"])
        answers["model"] = given["model"] or _ask("Model", suggestion.model if suggestion else None)
        try:
            return _add(answers)
        except InputError as error:
            common.note(f"{error}\n")
            if given["provider"]:
                raise click.Abort from None


def _ask(question: str, default: str | None = None) -> str:
    return click.prompt(question, default=default, show_default=bool(default), err=True)


def _add(given: dict[str, Any]) -> None:
    given = price_options.with_prices(given)
    provider = option_parsing.provider_change(
        base_url=given["base_url"],
        format=given["wire_format"],
        keys=given["keys"] or None,
        **{name: given[name] for name in cloud_settings.NAMES},
    )
    target = option_parsing.target_change(
        context_window=given["context_window"], output_limit=given["output_limit"], prices=given["prices"]
    )
    name = first_start.set_up(COMMAND_LINE, given["provider"], provider, given["model"], target)
    common.note(f"{name} at {given['provider'].strip()} is the default model. `gateway connect` sets up a client.")
    model_warnings.warn_of_models([name])


COMMANDS = (serve, setup, connect)
