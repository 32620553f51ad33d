"""Refreshing the catalog, and pinning a provider to one of its entries."""

from gateway.routing import providers
from gateway.routing.catalog import matching
from gateway.routing.catalog import refresh as downloads
from gateway.routing.catalog.refresh import CatalogStatus
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.services.providers import ProviderChange, apply_change


def refresh(actor: Actor, source: str | None = None) -> CatalogStatus:
    """Fetch the catalog from a URL or a file, by default the configured URL, and match every provider again."""
    details = {"source": "given"} if source else {}  # a URL may hold a credential
    return downloads.refresh(source, lambda: actors.record(actor, "catalog refresh", "", details))


def pin(actor: Actor, provider: str, entry: str | None) -> None:
    """Use one catalog entry for a provider, whatever would match. With None, it is matched again."""

    def job() -> None:
        row = providers.find(provider)
        apply_change(row, ProviderChange(catalog_pin=entry))
        actors.record(
            actor, "catalog pin" if entry else "catalog unpin", row.name, {"entry": row.catalog_pin} if entry else {}
        )

    matching.configure(job)
