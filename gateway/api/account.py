"""What a key can learn about its own account."""

from flask import Blueprint

routes = Blueprint("account", __name__)
