"""Telling the operator's webhook what needs them."""


def check() -> None:
    """For a worker's timer."""
