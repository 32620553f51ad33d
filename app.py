"""The WSGI entry point: `gunicorn -c gunicorn.conf.py app:app`."""

from gateway.web import create_app

app = create_app()
