"""The models.dev catalog: reading it, matching providers to its entries, and keeping it fresh."""
