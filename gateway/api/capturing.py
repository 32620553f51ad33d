"""The client's side of a capture: its request as it came, and the reply as it is written."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import urlencode

from flask import Request, Response
from werkzeug.wsgi import ClosingIterator

from gateway.accounts.keys import Caller
from gateway.api import request_parsing
from gateway.endpoints.base import ClientRequest
from gateway.relay import capture
from gateway.relay.capture import Capture


def begin(request_id: str, caller: Caller, http: Request) -> Capture | None:
    if begun := capture.begin(request_id, caller, request_parsing.presented_keys(http)):
        begun.request.began(f"{http.method} {http.full_path.removesuffix('?')}", http.headers.items())
    return begun


def add_body(to: Capture, given: ClientRequest) -> None:
    """Add the client's body to a capture. Of a form, only the fields are kept."""
    if form := given.form:
        to.request.add(urlencode(form.fields).encode(), sum(map(len, form.files)))
    else:
        to.request.add(given.body)


class CapturedResponse(Response):
    """Another response, recorded as it is written. The capture is saved when it ends, however it ends."""

    def __init__(self, inner: Response, to: Capture) -> None:
        super().__init__()
        self._inner, self._capture = inner, to

    def get_wsgi_response(self, environ: Any) -> tuple[Iterable[bytes], str, list[tuple[str, str]]]:
        body, status, headers = self._inner.get_wsgi_response(environ)
        self._capture.reply.began(status, headers)
        endings: list[Callable[[], Any]] = [getattr(body, "close", tuple), self._capture.save]
        return ClosingIterator(self._recorded(body), endings), status, headers

    def _recorded(self, body: Iterable[bytes]) -> Iterator[bytes]:
        for data in body:
            self._capture.reply.add(data)
            yield data
