"""The audit trail in Chinese. Its entries are stored in the words of the commands, which is how English shows them."""

from functools import cache

from gateway.console import language


def action(text: str) -> str:
    """An action in the visitor's language. It goes word by word, so `provider key add` needs no entry of its own."""
    if language.chosen() != "zh":
        return text
    return _chinese().get(text) or " · ".join(map(name, text.split()))


def name(text: str) -> str:
    return _chinese().get(text, text) if language.chosen() == "zh" else text


def value(text: str | None) -> str | None:
    return _chinese("value").get(text or "", text) if language.chosen() == "zh" else text


def stored_as(shown: str) -> list[str]:
    """The stored words that a Chinese page shows as this one, for a search."""
    return [english for english, chinese in _chinese().items() if chinese.split(" · ")[-1] == shown]


@cache
def _chinese(context: str | None = None) -> dict[str, str]:
    return {str(one.id): str(one.string) for one in language.catalog("audit") if one.id and one.context == context}
