"""Providers, their keys, and the models that they offer."""

import json
import textwrap
from collections import defaultdict
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, flash, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing.pricing import price_config, prices
from gateway.console import edits, language, pages
from gateway.console.admin import forms
from gateway.console.pages import action, field, ticked
from gateway.protocol import profiles
from gateway.protocol.types import ANTHROPIC, UPSTREAM_FORMATS
from gateway.relay import probe
from gateway.routing import config_warnings, describe, presets, price_warnings, targets
from gateway.routing.catalog import models_dev
from gateway.services import cloud_settings, model_import, option_parsing, providers
from models import Provider

routes = Blueprint("providers", __name__, url_prefix="/providers")
_MAX_NOTICES, _MAX_NAMES_SHOWN = 10, 150  # notices travel in a cookie


@routes.get("")
def index() -> str:
    table = pages.routing_table()
    rows = [
        {**describe.provider(row), "id": row.id, "models": len(table.served_by(table.upstreams[row.id]))}
        for row in Provider.select().order_by(Provider.id)
        if row.id in table.upstreams
    ]
    return pages.render("admin/providers.html", providers=rows)


@routes.get("/new")
def new() -> str:
    return pages.render(
        "admin/provider_new.html",
        presets=presets.PRESETS,
        formats=UPSTREAM_FORMATS,
        clouds=list(filter(presets.cloud_of, presets.PRESETS)),
        cloud_settings={name: cloud_settings.presets_with(name) for name in cloud_settings.NAMES},
    )


@action(routes, "/new", new)
def add() -> ResponseReturnValue:
    preset, url = field("preset"), field("base_url").strip()
    if not (preset or url):
        raise InputError("Pick a vendor, or paste a base URL.", code="vendor_or_url_needed")
    name = field("name").strip() or preset or presets.at_host(url) or urlsplit(inputs.url(url, term("base URL"))).netloc
    settings = option_parsing.provider_change(
        **pages.fields("preset", "format", *cloud_settings.NAMES),
        base_url=url,
        keys=[field("keys")] if field("keys").strip() else [],  # whole, as it may be a key file
    )
    added = providers.add(pages.actor(), name, settings)
    flash(_("Added. Now test its keys and choose its models."))
    return pages.go(".show", provider_id=added.id)


@routes.get("/<id:provider_id>")
def show(provider_id: int, tested: Any = None, listed: list[str] | None = None) -> str:
    row, table = _provider(provider_id), pages.routing_table()
    upstream = table.upstreams[row.id]
    served = dict.fromkeys(name for name, _target in table.served_by(upstream))
    offered = [
        {**found, "prices": found["prices"] and prices.show(found["prices"])}
        for found in (model_import.preview(table, upstream, sorted(listed, key=str.casefold)) if listed else ())
    ]
    cloud, claude = upstream.cloud_adapter, targets.build_profile(upstream, "claude", ANTHROPIC, {}, {})
    lists = {name: items for name in profiles.MESSAGES_LISTS if (items := getattr(claude, name)) is not None}
    return pages.render(
        "admin/provider.html",
        id=row.id,
        provider=describe.provider(row),
        presets=presets.PRESETS,
        entries=sorted(models_dev.cached()),
        cloud_settings=cloud.settings if cloud else (),
        claude_lists=lists,
        flags=forms.flag_lines({name: value for name, value in upstream.flags.items() if name not in lists}),
        body=forms.body_text(json.loads(row.body or "{}")),
        models=[table.mappings[name] for name in served],
        prices=price_config.as_typed(json.loads(row.prices)),
        warnings=config_warnings.for_kept_prices(upstream) + price_warnings.for_provider(row.id, table),
        tested=tested,
        offered=None if listed is None else offered,
        formats=UPSTREAM_FORMATS,
        price_names=prices.NAMES,
    )


@action(routes, "/<id:provider_id>/settings", show)
def update(provider_id: int) -> None:
    row, url = _provider(provider_id), edits.text("base_url")
    if url is not None and not presets.cloud_of(row.preset):  # a cloud's blank one follows from its settings
        url = inputs.url(url, term("base URL"))
    lists = edits.changed(*profiles.MESSAGES_LISTS)
    change = option_parsing.provider_change(
        **edits.changed("preset", "format", "stream_usage", "catalog_pin", "body", switches=("enabled",)),
        **edits.changed(*cloud_settings.NAMES),
        rename=edits.text("name"),
        base_url=url,
        urls=[f"{name}={own}" for name in UPSTREAM_FORMATS if (own := edits.text(f"{name}_url")) is not None],
        connect_timeout=forms.decimal("connect_timeout", term("timeout")),
        idle_timeout=forms.decimal("idle_timeout", term("timeout")),
        first_byte_timeout=forms.decimal("first_byte_timeout", term("timeout")),
        headers=pages.lines("headers"),
        proxy=field("proxy").strip() or ("" if ticked("no_proxy") else None),
        prices=forms.typed_prices(),
        flags=forms.typed_flags() + [f"{name}={','.join(text.split())}" for name, text in lists.items()],
        forget_formats=ticked("forget_formats"),
        forget_prices=ticked("forget_prices"),
    )
    providers.update(pages.actor(), row.name, change)
    flash(_("Saved."))


@action(routes, "/<id:provider_id>/remove", show)
def remove(provider_id: int) -> ResponseReturnValue:
    name = _provider(provider_id).name
    providers.remove(pages.actor(), name)
    flash(_("Removed."))
    return pages.go(".index")


@action(routes, "/<id:provider_id>/test", show)
def test(provider_id: int) -> str:
    results = probe.test(_provider(provider_id).name, field("model").strip() or None)
    return pages.off_the_loop(lambda: show(provider_id, tested=results))


@action(routes, "/<id:provider_id>/list", show)
def list_models(provider_id: int) -> str:
    listed = probe.list_models(_provider(provider_id).name)
    return pages.off_the_loop(lambda: show(provider_id, listed=listed))


@action(routes, "/<id:provider_id>/import", show)
def import_models(provider_id: int) -> ResponseReturnValue:
    name, chosen = _provider(provider_id).name, request.form.getlist("models")
    if not chosen:
        raise InputError("Tick at least one model.", code="no_model_ticked")
    results = model_import.import_models(pages.actor(), name, chosen)
    flash(_("Models added: %(count)s.", count=len(model_import.served(results))))
    for detail, names in _by_detail(results).items():
        flash(f"{textwrap.shorten(', '.join(names), _MAX_NAMES_SHOWN, placeholder=' …')}: {detail}", "warn")
    return pages.go("admin.models.index")


@action(routes, "/<id:provider_id>/keys", show)
def add_keys(provider_id: int) -> None:
    count = providers.add_keys(pages.actor(), _provider(provider_id).name, [field("keys")])
    flash(_("New keys: %(count)s.", count=count), "message" if count else "warn")


@action(routes, "/<id:provider_id>/keys/<id:key_id>", show)
def switch_key(provider_id: int, key_id: int) -> None:
    name, enabled = _provider(provider_id).name, field("enabled") == "yes"
    providers.enable_key(pages.actor(), name, key_id, enabled)
    flash(_("Saved."))


@action(routes, "/<id:provider_id>/keys/<id:key_id>/remove", show)
def remove_key(provider_id: int, key_id: int) -> None:
    name = _provider(provider_id).name
    providers.remove_key(pages.actor(), name, key_id)
    flash(_("Removed."))


@action(routes, "/<id:provider_id>/hints/clear", show)
def forget_hints(provider_id: int) -> None:
    providers.forget_hints(pages.actor(), _provider(provider_id).name, field("hint_model"), field("hint_name"))
    flash(_("Saved."))


def _by_detail(results: list[model_import.Imported]) -> dict[str, list[str]]:
    """The names that did not simply become new models, by what was done with them."""
    names = defaultdict(list)
    for result in results:
        if result["outcome"] != model_import.ADDED:
            names[language.translate(result["detail"])].append(result["model"])
    return dict(islice(names.items(), _MAX_NOTICES))


def _provider(provider_id: int) -> Provider:
    return pages.row(Provider, Provider.id == provider_id)
