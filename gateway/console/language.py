"""English and Simplified Chinese. The .po files are read as they are, so nothing has to be compiled.

`translations/pages.zh.po` has the pages' own text. The files in `translations/messages` have each Message, by code,
and those in `translations/plain` the errors that have none.
"""

import io
from functools import cached_property
from pathlib import Path

from babel.messages import mofile, pofile
from babel.support import NullTranslations, Translations
from flask import Flask, current_app, request
from flask_babel import Babel, Domain

from gateway.base.messages import Message
from gateway.console.plain_errors import PlainErrors

FOLDER = Path(__file__).with_name("translations")
NAMES = {"en": "English", "zh": "简体中文"}
_CAUSES = ("why", "reason", "problem")  # the parameters that may quote another error


class _Chinese(Domain):
    """One site's translations, each kind read when it is first needed."""

    def get_translations(self) -> NullTranslations:
        return self.pages if chosen() == "zh" else NullTranslations()

    @cached_property
    def pages(self) -> Translations:
        compiled = io.BytesIO()
        mofile.write_mo(compiled, catalog("pages"))
        return Translations(io.BytesIO(compiled.getvalue()))

    @cached_property
    def by_code(self) -> dict[str, str]:
        return {str(entry.id): str(entry.string) for entries in message_catalogs() for entry in entries if entry.id}

    @cached_property
    def plain(self) -> PlainErrors:
        return PlainErrors(message_catalogs("plain"))


def install(site: Flask) -> None:
    site.extensions["chinese"] = Babel(site, locale_selector=chosen).domain_instance = _Chinese()


def chosen() -> str:
    """The visitor's choice, else the first language of ours that their browser asks for."""
    wishes = [request.cookies.get("language", ""), *(tag[:2].lower() for tag in request.accept_languages.values())]
    return next((wish for wish in wishes if wish in NAMES), "en")


def translate(message: str) -> str:
    """A Message in the visitor's language, without its advice to run a command. Other text stays as it is."""
    if not isinstance(message, Message):
        return message
    template = current_app.extensions["chinese"].by_code.get(message.code) if chosen() == "zh" else None
    if not template:
        return message.without_hint
    parts = message.params.items()
    return template.format(**{name: (explain if name in _CAUSES else translate)(value) for name, value in parts})


def explain(error: str | None) -> str:
    """An error in the visitor's language, even if it has no code. It is not for what a user wrote, such as a note."""
    if isinstance(error, Message) or not error or chosen() != "zh":
        return translate(error or "")
    return current_app.extensions["chinese"].plain.translate(error)


def catalog(name: str) -> pofile.Catalog:
    with (FOLDER / f"{name}.zh.po").open("rb") as file:
        return pofile.read_po(file)


def message_catalogs(folder: str = "messages") -> list[pofile.Catalog]:
    paths = sorted((FOLDER / folder).glob("*.zh.po"))
    return [catalog(f"{folder}/{path.name.removesuffix('.zh.po')}") for path in paths]
