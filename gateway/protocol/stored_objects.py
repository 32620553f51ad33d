"""Refuses references to objects stored at a vendor, such as file ids, because customers share vendor accounts."""

import re
from collections.abc import Iterable

from gateway.protocol.errors import stored_object
from gateway.protocol.wire import Json

_REFERENCES = {
    *("file_id", "file_ids", "container_id", "vector_store_ids", "skill_id", "tunnel_id", "knowledge_id"),
    "cached_content",
}
_USER_DATA = ("input", "arguments", "parameters", "input_schema", "headers")  # the user's own data: not searched
# A vendor opens gs://, ms://, file:// and the like with the operator's rights.
_STORED_LINK = re.compile(
    r"\s*(?:(?!https?:)[a-z][\w+.-]{0,20}://|https?://[^/]*generativelanguage\.googleapis\.com|files/)", re.IGNORECASE
)
# Where text may stand, only a string that is nothing but a link into a vendor's storage is taken for one.
_BARE_LINK = re.compile(
    r"\s*(?:(?:gs|s3|oss|cos|ms|file)://|https?://[^/\s]*generativelanguage\.googleapis\.com/)\S+\s*|files/[a-z0-9-]+",
    re.IGNORECASE,
)
_LINK_FIELD = re.compile(r"(ur[il]|image|video|audio|file)s?$", re.IGNORECASE)
_ANY_SPELLING = {name.replace("_", "") for name in _REFERENCES}


def refuse_fields(body: Json, names: Iterable[str]) -> None:
    """Raise a 400 if any of the named fields is set."""
    for name in names:
        if body.get(name):
            raise stored_object(name)


def refuse_within(holder: Json, where: str) -> None:
    """Raise a 400 for a reference at any depth. This is for content whose shape the gateway does not fully know."""
    pending: list = [holder]
    while pending:
        node = pending.pop()
        if type(node) is list:
            pending += node
        elif type(node) is dict:
            for key, value in node.items():
                if value and key in _REFERENCES:
                    raise stored_object(f"{where}.{key}")
                if key not in _USER_DATA:
                    pending.append(value)


def refuse_in_inputs(body: Json) -> None:
    """Raise a 400 for a reference anywhere in a body whose inputs are texts, links or objects that hold either."""
    pending: list[tuple[str, str, object]] = [
        (name, name.rstrip("[]").rpartition("[")[2], value)  # a form writes an inner field as `mask[file_id]`
        for name, value in body.items()
        if name != "model"
    ]
    while pending:
        where, key, node = pending.pop()
        if node and key.lower().replace("_", "") in _ANY_SPELLING:
            raise stored_object(where if key in where else f"{where}.{key}")
        if type(node) is dict:
            pending += [(where, name, value) for name, value in node.items()]
        elif type(node) is list:
            pending += [(where, key, item) for item in node if type(item) is not int]
        elif _LINK_FIELD.search(key[-8:]):
            refuse_link(node, where)
        elif type(node) is str and key != "text" and _BARE_LINK.fullmatch(node):
            raise stored_object(where)


def refuse_link(link: object, where: str) -> None:
    """Raise a 400 for a URL that the vendor would open with the operator's rights."""
    if isinstance(link, str) and _STORED_LINK.match(link):
        raise stored_object(where)


def is_web_address(link: str) -> bool:
    return link.lstrip()[:8].lower().startswith(("http://", "https://"))
