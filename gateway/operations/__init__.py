"""Running the gateway in production: backups, checks, and the files for a server."""
