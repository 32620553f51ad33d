"""Reading a LiteLLM proxy from its config file, and its virtual keys from its database."""

import os
from itertools import product
from pathlib import Path

from gateway.accounts import keys
from gateway.base import inputs
from gateway.importers.litellm import config, deployments, prices, routing, virtual_keys
from gateway.importers.report import Report, Topic
from gateway.importers.site import Site

LITELLM = "litellm"
_READ = {
    "router_settings": {"model_group_alias", *routing.FALLBACKS},
    "litellm_settings": routing.FALLBACKS,
    "general_settings": {"master_key"},
}
_LISTS = ("model_list", "credential_list", "environment_variables", "include")


def read(path: Path, database: str | None, price_file: Path | None, report: Report, label: str = "") -> Site:
    """Read a proxy as a site. With a `label`, later imports know the proxy by that name alone."""
    file = config.Config(path, os.environ)
    site = Site(program=LITELLM, has_accounts=database is not None)
    found = deployments.read(site, file, prices.read_map(price_file) if price_file else {}, report)
    routing.read(site, file, found, report)
    virtual_keys.read_master(site, file, report)
    if database:
        virtual_keys.read(site, database, routing.names_for_keys(site, found), report)
    else:
        report.note(Topic.SETTING, "virtual keys", "they are in LiteLLM's database; name it with --database")
    site.marks = [keys.digest(f"mark {one}") for one in ([inputs.fold(label)] if label else _marks(site, path))]
    report.note(Topic.SETTING, "models added in LiteLLM's console", "they are encrypted, and not in the file")
    for name in file.sections:
        if name in _READ and (others := [str(key) for key in file.section(name) if key not in _READ[name]]):
            report.note(Topic.SETTING, name, ", ".join(others))
        elif name not in (*_READ, *_LISTS):
            report.note(Topic.SETTING, str(name), "the whole section")
    return site


def _marks(site: Site, path: Path) -> list[object]:
    """The values by which a later import knows this proxy again.

    Two proxies often share a path, a master key or a vendor's key, so those count only in pairs.
    """
    master = [key.digest for key in site.keys if key.id == virtual_keys.MASTER]
    virtual = [key.digest for key in site.keys if key.id != virtual_keys.MASTER]
    place, providers = [str(path.resolve())], [provider.id for provider in site.providers]
    whole = (master, sorted(target.id for target in site.targets))  # the same file, moved
    return [whole, *product(place, master + providers), *product(master, providers), *virtual]
