"""Keeps database drivers out of a process that has no use for them.

Peewee imports every driver that is installed. PostgreSQL's and MySQL's together double the time that a command takes
to start, and add 14 MB to a worker.
"""

import os
import sys
from importlib import import_module

_NEVER_THROUGH_PEEWEE = ("pymysql", "MySQLdb", "psycopg2", "psycopg2cffi")


def import_peewee(*, with_postgres: bool = False) -> None:
    """Call before anything else imports Peewee. It gets PostgreSQL's driver if asked, or if that is the database.

    Other code can still import any driver afterwards.
    """
    with_postgres = with_postgres or bool(os.environ.get("GATEWAY_DATABASE_URL"))
    unused = _NEVER_THROUGH_PEEWEE if with_postgres else (*_NEVER_THROUGH_PEEWEE, "psycopg")
    hidden = [name for name in unused if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        import_module("peewee")
    finally:
        for name in hidden:
            del sys.modules[name]
