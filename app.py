"""The WSGI entry point: `gunicorn -c gunicorn.conf.py app:app`."""

import sys

from gateway.base import drivers
from gateway.base.errors import InputError

drivers.import_peewee()

from gateway.web import create_app  # noqa: E402

try:
    app = create_app()
except InputError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(3)  # gunicorn's code for a worker that cannot start, which stops the server
