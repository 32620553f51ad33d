"""The operator's pages. `site` admits only an administrator to any of them."""

from flask import Blueprint

from gateway.console import keys, log
from gateway.console.admin import codes, dashboard, models, orders, providers, routing, settings, trail, users

routes = Blueprint("admin", __name__)

for _area in (dashboard, log, providers, models, routing, users, keys, orders, codes, trail, settings):
    routes.register_blueprint(_area.routes)
