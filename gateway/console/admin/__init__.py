"""The operator's pages. `site` admits only an administrator to any of them."""

from flask import Blueprint

from gateway.console import keys, log
from gateway.console.admin import (
    audit_log,
    codes,
    dashboard,
    groups,
    inspection,
    models,
    orders,
    plans,
    providers,
    routing,
    settings,
    users,
)

routes = Blueprint("admin", __name__)

for _area in (
    dashboard,
    log,
    providers,
    models,
    routing,
    users,
    groups,
    keys,
    inspection,
    orders,
    plans,
    codes,
    audit_log,
    settings,
):
    routes.register_blueprint(_area.routes)
