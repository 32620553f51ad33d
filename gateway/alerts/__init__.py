"""Alerts to the operator's webhook. They are found by reading the database, so they cost a request nothing.

conditions  what is wrong now
webhook     the operator's settings, and delivery
dispatcher  which worker checks, when, and what has been sent already
"""

from gateway.alerts.dispatcher import check, show
from gateway.alerts.webhook import FORMATS

__all__ = ["FORMATS", "check", "show"]
