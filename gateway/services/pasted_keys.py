"""Finding a provider's keys in what people paste: a list, an environment file, or a message from a colleague."""

import re
from collections.abc import Sequence

from gateway.base import inputs
from gateway.base.errors import InputError

_WORD = r"[^\s:：,=]{1,16}"  # shorter than any vendor's key
_REAL_LENGTH = 20
_NO_KEY = re.compile(r"[A-Za-z']{1,12}[.!?:]*|[\W\d]{1,12}|https?://.*")
_AROUND_KEYS = (
    re.compile(r"(?m)(^|[ \t])#+[ \t].*"),  # a comment
    re.compile(r"(?m)^[ \t]*(\d{1,4}([.)][ \t]|、)|[-*•][ \t])"),  # a list's number or bullet
    re.compile(r"(?m)^[ \t]*(export )?[A-Z][A-Z0-9_]*(KEY|TOKEN)S?[0-9_]*[ \t]*=(?=[ \t]*[^=\s])"),  # a variable
    # A label. A colon with no space after it may be part of a key, unless it follows the word "key".
    re.compile(rf"(?m)(^|(?<=,))[ \t]*{_WORD}( {_WORD}){{0,3}} ?(:(?=\s|$)|：)"),
    re.compile(r"(?im)(^|(?<=,))[ \t]*(api[ _-]?)?key ?#?\d* ?(:|=(?=[ \t]*[^=\s]))"),
)


def parse(pasted: Sequence[str]) -> list[str]:
    """The keys alone, each once."""
    text = "\n".join(line for piece in pasted for line in piece.replace("\ufeff", "").splitlines())
    text = text.replace("\xa0", " ").replace("\u3000", " ")
    if re.search(r"service_account|PRIVATE KEY-----", text):
        raise InputError(
            "That is a service-account file or a private key, not an API key. Give the vendor's API key instead.",
            code="key_is_service_account",
        )
    if re.search(r"\{\s*[\"']", text):
        raise InputError("That is a JSON object, not a list of keys. Give the keys alone.", code="key_is_json")
    text = re.sub(r"(?s)^\s*\[(\s*\".*)\]\s*$", r"\1", text)  # a JSON array
    for pattern in _AROUND_KEYS:
        text = pattern.sub("", text)
    keys = inputs.secrets([text])
    # Keys that were given one by one are meant, however short.
    if len(keys) > len(pasted) and any(len(key) >= _REAL_LENGTH for key in keys) and any(map(_NO_KEY.fullmatch, keys)):
        raise InputError(
            "That text has words or an address among the keys. Give the keys alone, one to a line.",
            code="key_among_words",
        )
    return keys
