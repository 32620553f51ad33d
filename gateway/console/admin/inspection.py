"""Seeing what is sent: a request's translation, and the capture of a key's requests."""

import json

from flask import Blueprint, flash
from flask_babel import gettext as _

from gateway.accounts import keys
from gateway.console import pages
from gateway.console.pages import action, field, ticked
from gateway.relay import preview
from gateway.relay.preview import Preview
from gateway.services import capturing
from gateway.usage import captures, reports
from models import ApiKey

routes = Blueprint("inspection", __name__)


@routes.get("/routing/translate")
def translation(found: Preview | None = None) -> str:
    return pages.render(
        "admin/translate.html",
        formats=preview.CLIENT_FORMATS,
        found=found,
        body=found and json.dumps(found["body"], indent=2, ensure_ascii=False),
    )


@action(routes, "/routing/translate/show", translation)
def translate() -> str:
    def page() -> str:
        key = keys.find(field("key_id")) if field("key_id").strip() else None
        asked = field("model"), field("from"), field("body").encode()
        return translation(preview.of(*asked, stream=ticked("stream"), key=key, provider=field("provider").strip()))

    return pages.off_the_loop(page)


@routes.get("/keys/<id:key_id>/capture")
def capture(key_id: int) -> str:
    return pages.render(
        "admin/capture.html",
        key=reports.api_keys(key_id=_key(key_id).id)[0],
        page=pages.numbered(captures.of_key(key_id)),
        minutes=capturing.DEFAULT_MINUTES,
        days=captures.KEPT_DAYS,
    )


@action(routes, "/keys/<id:key_id>/capture/start", capture)
def start(key_id: int) -> None:
    capturing.start(pages.actor(), _key(key_id), capturing.parse_minutes(field("minutes")))


@action(routes, "/keys/<id:key_id>/capture/stop", capture)
def stop(key_id: int) -> None:
    capturing.stop(pages.actor(), _key(key_id))
    flash(_("The capture has ended."))


@action(routes, "/keys/<id:key_id>/capture/remove", capture)
def remove(key_id: int) -> None:
    capturing.remove(pages.actor(), _key(key_id))
    flash(_("Removed."))


def _key(key_id: int) -> ApiKey:
    return pages.row(ApiKey, ApiKey.id == key_id)
