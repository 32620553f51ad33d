"""Prices, holds and the ledger."""
