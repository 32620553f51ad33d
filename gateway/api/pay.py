"""Payment processors' callbacks."""

from flask import Blueprint

routes = Blueprint("pay", __name__, url_prefix="/pay")
