"""Metrics and the log line of each request."""

from gateway.billing.ledger import Charge
from gateway.billing.request_log import Entry


def request_ended(entry: Entry, charge: Charge | None) -> None:
    """Called once for each request."""
