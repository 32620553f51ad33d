"""How a call reaches a host: its URL, credentials, HTTP connection and the framing of the reply."""
