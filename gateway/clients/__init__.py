"""Help for the programs that call the gateway: the settings that `gateway connect` prints."""
