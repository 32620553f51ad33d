"""The first start: an owner with a key, and a first provider and model."""

import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway import store
from gateway.accounts import keys, login, users
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.clients import client_settings
from gateway.routing import mappings, presets, providers
from gateway.routing.catalog import matching
from gateway.routing.table import RoutingTable
from gateway.store import files, options
from models import Mapping, Provider, User

OWNER = "owner"
FILE_NAME = "first-start.txt"
_DONE = "owner_made"


def check_address(bind: str) -> None:
    """The settings to paste name this address and are given only once, so it must be one that can be served."""
    if options.get(_DONE) or bind.startswith("unix:"):
        return
    host, _, port = bind.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {bind}: {error.strerror}. Give another with --bind HOST:PORT.") from None


def make_owner() -> str | None:
    """The first call for a database returns the owner's key and the console's link. Every later one returns None."""

    def job() -> tuple[str | None, str] | None:
        if options.get(_DONE):
            return None
        options.put(_DONE, True)
        taken = User.select().where(User.folded == OWNER).exists()
        return None if taken else keys.add(users.add(OWNER, unlimited=True), "first start"), login.new_admin_link()

    made = None if options.get(_DONE) else store.write(job)
    if made is None:
        return None
    key, link = made
    console = f"# Create the console's administrator here. The link works once, for {login.LINK_DAYS} days:\n# {link}\n"
    if key is None:
        return console
    table = RoutingTable()
    claude, curl = (client_settings.for_client(name, table, key=key).as_text() for name in ("claude-code", "curl"))
    return (
        f"# The account `{OWNER}` is unlimited. Its key is shown only here:\n# {key}\n\n"
        f"# Claude Code\n{claude}\n\n# curl\n{curl}\n\n"
        "# For Codex, Gemini CLI, OpenCode, Cursor and the SDKs: gateway connect CLIENT --key KEY\n"
        "# In a clone, `./run` is the `gateway` command.\n\n"
        f"{console}"
    )


def save(welcome: str) -> Path:
    """For when no terminal is there to show it, so that neither the key nor the link reaches a log."""
    path = store.settings().data_dir / FILE_NAME
    files.write_private(path, welcome.encode())
    return path


def advice() -> str | None:
    if Provider.select().exists():
        return None
    return "No provider is set up yet. Add one in the console, or run `gateway setup` (in a clone, `./run setup`)."


def suggested_model(provider: str, base_url: str | None) -> presets.Suggestion | None:
    preset = presets.PRESETS.get(presets.named(provider) or presets.at_host((base_url or "").strip()) or "")
    return preset.suggestion if preset else None


def add_default_model(
    provider: str,
    secrets: Sequence[str],
    settings: providers.Options,
    model: str | None,
    target: mappings.TargetOptions,
) -> str:
    """Add a provider and a model, or update them, and make the model the default. All or nothing; returns its name."""
    suggestion = suggested_model(provider, settings.base_url)
    name = (model or "").strip() or (suggestion.model if suggestion else "")
    target = replace(target, provider=provider)
    if suggestion and name == suggestion.model:
        window, limit = (
            target.context_window or suggestion.context_window,
            target.output_limit or suggestion.output_limit,
        )
        target = replace(target, context_window=window, output_limit=limit)

    def job() -> None:
        if Provider.select().where(Provider.folded == inputs.fold(provider)).exists():
            providers.update(provider, settings)
            if secrets:
                providers.add_keys(provider, secrets)
        else:
            providers.add(provider, secrets, settings)
        if not name:
            raise InputError(f"There is no suggested model for {provider.strip()}. Name one with --model.")
        exists = Mapping.select().where(Mapping.name == name).exists()
        (mappings.update if exists else mappings.add)(name, target, mappings.Options(default=True, enabled=True))

    matching.configure(job)
    return name
