"""`gateway provider`."""

from typing import Any

import click

from gateway.cli import cloud_options, common, model_warnings, price_options
from gateway.cli.common import ROW_ID, Group
from gateway.relay import probe
from gateway.routing import config_warnings, describe, price_warnings, refused_hints, wildcards
from gateway.routing.providers import as_upstream, find
from gateway.routing.table import RoutingTable
from gateway.services import model_import, option_parsing, providers
from gateway.services.actors import COMMAND_LINE
from gateway.services.providers import ProviderChange

_settings = common.combine(
    click.option("--base-url", help="With or without /v1, or a whole endpoint."),
    price_options.format_option,
    click.option("--preset", help="The known vendor that this provider is, under another name or URL."),
    cloud_options.options,
    click.option("--url", "urls", multiple=True, metavar="FORMAT=URL", help="The endpoint for one format."),
    click.option("--stream-usage", metavar="auto|on|off", help="Whether to ask Chat streams for usage."),
    click.option(
        "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="Sent on every call; {key} is the key."
    ),
    click.option("--proxy", metavar="URL", help="An HTTP or SOCKS proxy for its calls."),
    click.option("--connect-timeout", type=float, metavar="SECONDS"),
    click.option("--idle-timeout", type=float, metavar="SECONDS", help="The longest silence from the upstream."),
    click.option("--first-byte-timeout", type=float, metavar="SECONDS", help="The longest wait for a reply to begin."),
    click.option("--catalog-entry", "catalog_pin", metavar="ID", help="Pin a catalog entry; empty to match again."),
    common.body_option,
    common.flag_option,
    price_options.options,
)


@click.group(cls=Group)
def provider() -> None:
    """Vendors and their keys."""


@provider.command()
@click.argument("name")
@click.option(
    "--key", "keys", multiple=True, help="May be repeated; - reads standard input. A local server needs none."
)
@_settings
def add(name: str, **given: Any) -> None:
    """Add a provider. A known NAME brings its URL and name prefixes. Prices here are its models' fallback."""
    _report("Added", providers.add(COMMAND_LINE, name, _change(given)).name)


@provider.command("set")
@click.argument("name")
@click.option("--rename")
@click.option("--key", "keys", multiple=True, help="Replaces all of its keys.")
@click.option("--forget-formats", is_flag=True, help="Guess again for the models that fell back to Chat.")
@click.option("--forget-prices", is_flag=True, help="Drop the prices that an upgrade kept.")
@common.switch
@_settings
def set_(name: str, **given: Any) -> None:
    """Change a provider. An empty value clears a setting."""
    _report("Changed", providers.update(COMMAND_LINE, name, _change(given)).name)


@provider.command("list")
@common.as_json
def list_(as_json: bool) -> None:
    """List providers."""
    rows: list[dict[str, Any]] = [dict(row) for row in describe.all_providers()]
    for row in () if as_json else rows:
        row["keys"] = f"{sum(key['state'] == 'ready' for key in row['keys'])} of {len(row['keys'])} ready"
    common.print_rows(rows, as_json, ("name", "enabled", "base_url", "format", "catalog_entry", "keys"))


@provider.command()
@click.argument("name")
@common.as_json
def show(name: str, as_json: bool) -> None:
    """Show a provider's settings and the health of each key."""
    common.print_record(describe.provider(find(name)), as_json)


@provider.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a provider that no model uses."""
    providers.remove(COMMAND_LINE, name)


@provider.command()
@click.argument("name")
@click.option("--model", help="By default, one of its models.")
@common.as_json
def test(name: str, model: str | None, as_json: bool) -> None:
    """Make one small real call with each key. Exits 1 if any fails."""
    results = probe.test(name, model)
    if not as_json:
        common.note(
            f"Calling {results[0]['model'] or 'the list of models'} as {results[0]['format']} at {results[0]['url']}"
        )
    common.print_rows(results, as_json, ("key", "hint", "ok", "ms", "problem", "advice"))
    if not all(result["ok"] for result in results):
        raise click.exceptions.Exit(1)


@provider.command("import")
@click.argument("name")
@click.argument("chosen", nargs=-1, metavar="[MODEL]...")
@click.option("--all", "everything", is_flag=True, help="Add every model.")
@common.as_json
def import_(name: str, chosen: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """List the upstream's models, or add those chosen. A MODEL may hold *. One that exists gains a target."""
    listed = probe.list_models(name)
    if chosen or everything:
        wanted = wildcards.select(listed, ",".join(chosen or "*").split(","))
        results = model_import.import_models(COMMAND_LINE, name, wanted)
        listed = model_import.served(results)
        for result in results:
            common.note(f"{result['model']}: {result['detail']}")
        common.note(f"Added {len(listed)} of {len(wanted)}.")
        model_warnings.warn_of_models(listed)
    else:
        common.note("To add some: gateway provider import NAME MODEL..., or --all")
    if as_json:
        common.print_json(listed)
    elif listed:
        click.echo("\n".join(listed))


@provider.group()
def key() -> None:
    """A provider's pool of keys."""


@key.command("add")
@click.argument("name")
@click.argument("keys", nargs=-1)
@cloud_options.key_file
def add_keys(name: str, keys: tuple[str, ...], key_files: list[str]) -> None:
    """Add keys to the pool; - reads them from standard input, one to a line."""
    if not (keys or key_files):
        raise click.UsageError("Give KEYS or --key-file.")
    common.note(f"Added {providers.add_keys(COMMAND_LINE, name, common.secrets(keys) + key_files)} new.")


@key.command("list")
@click.argument("name")
@common.as_json
def list_keys(name: str, as_json: bool) -> None:
    """List the pool and its health."""
    common.print_rows(describe.provider(find(name))["keys"], as_json)


@key.command("set")
@click.argument("name")
@click.argument("key_id", type=ROW_ID)
@click.option("--enable/--disable", "enabled", required=True, help="Enabling also ends a cooldown.")
def set_key(name: str, key_id: int, enabled: bool) -> None:
    """Enable or disable one key."""
    providers.enable_key(COMMAND_LINE, name, key_id, enabled)


@key.command("remove")
@click.argument("name")
@click.argument("key_id", type=ROW_ID)
def remove_key(name: str, key_id: int) -> None:
    """Remove one key."""
    providers.remove_key(COMMAND_LINE, name, key_id)


@provider.group()
def hint() -> None:
    """The optional hints that a provider's models have refused, and that are no longer sent."""


@hint.command("list")
@click.argument("name")
@common.as_json
def list_hints(name: str, as_json: bool) -> None:
    """List them, each with the request that met the refusal."""
    common.print_rows(refused_hints.at(find(name).id), as_json)


@hint.command("clear")
@click.argument("name")
@click.option("--model", help="Only those of this upstream model.")
@click.option("--hint", "only", help="Only this one.")
def clear_hints(name: str, model: str | None, only: str | None) -> None:
    """Send them again."""
    common.note(f"Cleared {providers.forget_hints(COMMAND_LINE, name, model, only)}.")


def _report(done: str, name: str) -> None:
    row = find(name)
    common.note(f"{done} {row.name} at {row.base_url}.")
    if row.catalog_entry:
        common.note(f"Its closest catalog entry is {row.catalog_entry} ({row.catalog_why}).")
    upstream = as_upstream(row)
    of_prices = price_warnings.for_provider(row.id, RoutingTable())
    for warning in config_warnings.for_format(upstream) + config_warnings.for_provider(upstream) + of_prices:
        common.warn(warning)


def _change(given: dict[str, Any]) -> ProviderChange:
    private = {
        "keys": common.secrets(given["keys"]) + given.pop("key_files") or None,
        "proxy": given["proxy"] and common.secret(given["proxy"]),
        "headers": common.secrets(given["headers"]),
    }
    return option_parsing.provider_change(**price_options.with_prices(given) | private)


COMMANDS = (provider,)
