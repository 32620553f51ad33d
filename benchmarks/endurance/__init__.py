"""Sends mixed traffic during crashes and outages, then compares the ledger with what the clients received."""
