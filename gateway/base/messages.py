"""Text for people that keeps its code and parameters, so that the console can show it in another language."""

import re
from typing import Any


class Message(str):
    """An English sentence, made from a `str.format` template. Code may test `code`, and never the words.

    A parameter is a JSON value or another Message. The `hint` is advice to run a command, which pages leave out.
    """

    code: str
    params: dict[str, Any]
    without_hint: str

    def __new__(cls, template: str, /, *, code: str, hint: str = "", **params: Any) -> "Message":
        text = template.format(**params) if params else template
        message = super().__new__(cls, f"{text} {hint}" if hint else text)
        bare = {name: getattr(value, "without_hint", value) for name, value in params.items()}
        message.code, message.params = code, params
        message.without_hint = text if bare == params else template.format(**bare)
        return message

    def __deepcopy__(self, memo: object) -> "Message":
        return self


def term(words: str) -> Message:
    """A noun that is a parameter of other messages, such as "daily spend limit"."""
    return Message(words, code="term." + re.sub(r"\W+", "_", words.lower()))


def to_stored(text: Any) -> Any:
    """A message as JSON values, for the database. Anything else stays as it is."""
    if not isinstance(text, Message):
        return text
    params = {name: to_stored(value) for name, value in text.params.items()}
    return {"code": text.code, "text": text.without_hint, "params": params}


def from_stored(stored: Any) -> Any:
    """The reverse of `to_stored`, less the hint."""
    if not isinstance(stored, dict):
        return stored
    message = Message(stored["text"], code=stored["code"])
    message.params = {name: from_stored(value) for name, value in stored["params"].items()}
    return message


def as_message(text: Any, stored: dict[str, Any] | None) -> Any:
    """English text from the database, with the code and parameters that `to_stored` put beside it, if there are any."""
    if not stored or text is None:
        return text
    message = str.__new__(Message, text)
    vars(message).update(vars(from_stored(stored)))
    return message
