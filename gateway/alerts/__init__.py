"""Telling the operator's webhook what needs them. All is found by reading the database, so no request takes part.

findings    what is wrong now
webhook     the operator's settings, and delivery
rounds      which worker looks, when, and what has been said already
"""

from gateway.alerts.dispatcher import check, configure, remove, send_test, show
from gateway.alerts.webhook import FORMATS

__all__ = ["FORMATS", "check", "configure", "remove", "send_test", "show"]
