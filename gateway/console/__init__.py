"""Pages for the operator and for customers."""

from flask import Flask

from gateway.settings import Settings


def install(app: Flask, settings: Settings) -> None:
    """Add the console to the application."""
