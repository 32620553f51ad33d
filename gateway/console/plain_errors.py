"""Chinese for the gateway's own errors that were stored as text, with no code.

Those are what the codecs and endpoints say of a request, and all that an earlier release stored. Each entry in
`translations/plain` is the English with {names} for its variable parts. Text that fits none is a vendor's, and stays.
"""

import re
from collections.abc import Iterable
from string import Formatter

from babel.messages.pofile import Catalog

# The parts that may be our own words again. Any other is a name or a number, and is never translated.
PHRASES = ("why", "what", "problem", "reason", "how", "limit", "owner", "scope", "remedy")


class PlainErrors:
    def __init__(self, catalogs: Iterable[Catalog]) -> None:
        chinese = {str(entry.id): str(entry.string) for catalog in catalogs for entry in catalog if entry.id}
        most_words_first = sorted(chinese, key=lambda english: -len(re.sub(r"\{\w+\}", "", english)))
        self._entries = [(_pattern(english), chinese[english]) for english in most_words_first]

    def translate(self, text: str, depth: int = 5) -> str:
        for pattern, chinese in self._entries if depth else ():
            if found := pattern.fullmatch(text):
                parts = found.groupdict()
                phrases = {name: self.translate(parts[name], depth - 1) for name in PHRASES if name in parts}
                return chinese.format(**parts | phrases)
        return text


def _pattern(english: str) -> re.Pattern[str]:
    """A pattern that matches an English template and captures its parameters.

    Each ends where the next words first appear. With no backtracking, a customer's text cannot make it slow.
    """
    pieces, pattern, name = list(Formatter().parse(english)), "", None
    for words, next_name, _, _ in pieces:
        end = "" if next_name else r"\Z"
        pattern += f"(?>(?P<{name}>.*?){re.escape(words)}{end})" if name else re.escape(words)
        name = next_name
    return re.compile(pattern + (f"(?P<{name}>.*)" if name else ""), re.DOTALL)
