"""Rows for the table in moved.py."""

MOVED: dict[str, str] = {}
