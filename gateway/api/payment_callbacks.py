"""Payment processors' callbacks. Success is answered only after the commit."""

import logging
from collections.abc import Callable

from flask import Blueprint, Response, request
from werkzeug.exceptions import HTTPException

from gateway import store
from gateway.base import inbound
from gateway.base.errors import InputError
from gateway.billing.payments import epay, processors, stripe_checkout
from gateway.billing.payments.orders import NoticeError

MAX_EPAY_BYTES, MAX_STRIPE_BYTES = 16 * 1024, 256 * 1024
_RETRYABLE = (InputError, *store.DB_ERRORS)

log = logging.getLogger(__name__)
routes = Blueprint("pay", __name__, url_prefix="/pay")


@routes.route("/epay/notify", methods=["GET", "POST"])
def epay_notify() -> Response:
    def receive() -> None:
        inbound.read_form(request, MAX_EPAY_BYTES)
        epay.receive(list((request.form or request.args).items(multi=True)))

    return _answer(receive)


@routes.route("/stripe/webhook", methods=["GET", "POST"])
def stripe_webhook() -> Response:
    return _answer(
        lambda: stripe_checkout.receive(
            inbound.read_form(request, MAX_STRIPE_BYTES), request.headers.get("Stripe-Signature", "")
        )
    )


def _answer(receive: Callable[[], None]) -> Response:
    """The reply to a notice. A refusal is one fixed word, since EPay stops if it finds "success" anywhere in it."""
    if list(request.args) == ["probe"]:
        return _text(processors.probe_answer(request.args["probe"]), 200)
    try:
        receive()
    except NoticeError:
        return _text("fail", 400)
    except HTTPException as error:
        return _text("fail", error.code or 400)
    except _RETRYABLE as error:
        log.warning("A payment notice must come again: %s", error)
        return _text("fail", 503)
    return _text("success", 200)


def _text(body: str, status: int) -> Response:
    return Response(body, status, {"Cache-Control": "no-store"}, mimetype="text/plain")
