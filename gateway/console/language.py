"""English and Simplified Chinese. The .po files are read as they are, so nothing has to be compiled."""

import io
import re
from functools import cache
from pathlib import Path

from babel.messages import mofile, pofile
from babel.support import NullTranslations, Translations
from flask import Flask, request
from flask_babel import Babel, Domain

from gateway.base.messages import Message

FOLDER = Path(__file__).with_name("translations")
NAMES = {"en": "English", "zh": "简体中文"}
# Advice to run a command is no help on a page.
_COMMAND_ADVICE = re.compile(r"(?<=\.) (?:[A-Z][^.`]*)?`gateway [^`]*`[^.]*\.")


class _FromSource(Domain):
    def get_translations(self) -> NullTranslations:
        return _pages_in_chinese() if chosen() == "zh" else NullTranslations()


def install(site: Flask) -> None:
    Babel(site, locale_selector=chosen).domain_instance = _FromSource()


def chosen() -> str:
    """The visitor's choice, else the first language of ours that their browser asks for."""
    wishes = [request.cookies.get("language", ""), *(tag[:2].lower() for tag in request.accept_languages.values())]
    return next((wish for wish in wishes if wish in NAMES), "en")


def translate(message: str) -> str:
    """A message from the layers below, which write English for commands and the API alike."""
    if isinstance(message, Message) and message.code in _by_code():
        if chosen() == "en":
            return message.without_hint
        params = {
            name: translate(value) if isinstance(value, Message) else value for name, value in message.params.items()
        }
        return _by_code()[message.code].format(**params)
    message = without_commands(message)
    return to_chinese(message) if chosen() == "zh" else message


def without_commands(message: str) -> str:
    return _COMMAND_ADVICE.sub("", message)


def to_chinese(message: str) -> str:
    """The catalog has each message with {0}, {1} for its variable parts. What it lacks stays in English."""
    for pattern, chinese in _sentences() if len(message) < 1000 else ():
        if found := pattern.fullmatch(message):
            return chinese.format(*map(to_chinese, found.groups()))
    return message


def catalog(name: str) -> pofile.Catalog:
    with (FOLDER / f"{name}.zh.po").open("rb") as file:
        return pofile.read_po(file)


@cache
def _pages_in_chinese() -> Translations:
    compiled = io.BytesIO()
    mofile.write_mo(compiled, catalog("pages"))
    return Translations(io.BytesIO(compiled.getvalue()))


@cache
def _by_code() -> dict[str, str]:
    """The Chinese template for each Message's code."""
    catalogs = (catalog(f"messages/{path.name.partition('.')[0]}") for path in (FOLDER / "messages").glob("*.zh.po"))
    return {str(entry.id): str(entry.string) for entries in catalogs for entry in entries if entry.id}


@cache
def _sentences() -> list[tuple[re.Pattern[str], str]]:
    """The longest first, since it says the most."""
    messages = sorted(((str(m.id), str(m.string)) for m in catalog("errors") if m.id), key=lambda pair: -len(pair[0]))
    return [
        (re.compile("(.*?)".join(map(re.escape, re.split(r"\{\d\}", english)))), chinese)
        for english, chinese in messages
    ]
