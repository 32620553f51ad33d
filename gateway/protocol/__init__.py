"""Translation among the wire formats. Pure: no web framework, network, database or clock."""
