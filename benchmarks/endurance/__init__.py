"""Mixed traffic under crashes and outages, then the gateway's books against the clients' own account."""
