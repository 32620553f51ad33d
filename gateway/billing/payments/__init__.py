"""Buying credit."""


def poll() -> None:
    """Ask processors about open orders, so that a lost notice is made good."""
