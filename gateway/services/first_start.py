"""The first start: an owner with a key, and a first provider and model."""

import socket
from dataclasses import replace
from pathlib import Path

from msgspec import UNSET

from gateway import store
from gateway.accounts import keys, login, users
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.clients import client_settings
from gateway.routing import presets
from gateway.routing.catalog import matching
from gateway.routing.table import RoutingTable
from gateway.services import actors, models, providers
from gateway.services.actors import Actor
from gateway.services.models import ModelChange, TargetChange
from gateway.services.providers import ProviderChange
from gateway.store import files, options
from models import Mapping, Provider, User

OWNER = "owner"
FILE_NAME = "first-start.txt"
_DONE = "owner_made"


def check_address(bind: str) -> None:
    """Refuse a first start on an address that is taken: the client settings name it, and are shown only once."""
    if options.get(_DONE) or bind.startswith("unix:"):
        return
    host, _, port = bind.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            "Cannot listen on {address}: {reason}.",
            code="address_unusable",
            hint="Give another with --bind HOST:PORT.",
            address=bind,
            reason=error.strerror,
        ) from None


def make_owner() -> str | None:
    """Create the owner's account. Returns a welcome with its key and the console's link, or None if done before."""

    def job() -> tuple[str | None, str] | None:
        if options.get(_DONE):
            return None
        options.put(_DONE, True)
        taken = User.named(OWNER)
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
    """Write the welcome text to a private file when there is no terminal, so that its secrets reach no log."""
    path = store.settings().data_dir / FILE_NAME
    files.write_private(path, welcome.encode())
    return path


def advice() -> str | None:
    if Provider.select().exists():
        return None
    return Message(
        "No provider is set up yet.",
        code="no_provider_yet",
        hint="Add one in the console, or run `gateway setup` (in a clone, `./run setup`).",
    )


def suggested_model(provider: str, base_url: str | None) -> presets.Suggestion | None:
    preset = presets.PRESETS.get(presets.named(provider) or presets.at_host((base_url or "").strip()) or "")
    return preset.suggestion if preset else None


def set_up(actor: Actor, provider: str, settings: ProviderChange, model: str | None, target: TargetChange) -> str:
    """Add a provider and a model, or update them, and make the model the default. Returns the model's name.

    A provider that exists keeps its keys, and gains those in `settings`.
    """
    suggestion = suggested_model(provider, None if settings.base_url is UNSET else settings.base_url)
    name = (model or "").strip() or (suggestion.model if suggestion else "")
    target = replace(target, provider=provider)
    if suggestion and name == suggestion.model:
        target = replace(
            target,
            context_window=target.context_window or suggestion.context_window,
            output_limit=target.output_limit or suggestion.output_limit,
        )

    def job() -> None:
        if Provider.named(provider):
            row = providers.update(actor, provider, replace(settings, keys=UNSET))
            if settings.keys is not UNSET:
                providers.add_keys(actor, provider, settings.keys)
        else:
            row = providers.add(actor, provider, settings)
        if not name:
            raise InputError(
                "There is no suggested model for {provider}.",
                code="no_suggested_model",
                hint="Name one with --model.",
                provider=provider.strip(),
            )
        exists = Mapping.select().where(Mapping.name == name).exists()
        (models.update if exists else models.add)(actor, name, target, ModelChange(default=True, enabled=True))
        actors.record(actor, "setup", row.name, {"model": name})

    matching.configure(job)
    return name
