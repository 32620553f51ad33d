"""Helpers for decoders: read and validate the fields of a client's JSON, and record what translation would lose.

`where` is always the JSON path of the object being read, for error messages.
"""

import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, TypeVar

from gateway.protocol import stored_objects, wire
from gateway.protocol.errors import invalid
from gateway.protocol.types import CacheMark, Media, Part, Result, Text, Tool, ToolKind
from gateway.protocol.wire import Json

T = TypeVar("T")
N = TypeVar("N", bound="Notes")

MAX_TOKENS = 100_000_000
MAX_CHOICES = 128
MAX_NAME = 256
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SAMPLING_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, 1_000_000),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
    "seed": (-(2**63), 2**64),
}
_TYPE_NAMES = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}
_MAX_SETTING_BYTES = 4_000  # an unknown field that is larger is taken for content
_MAX_UNREAD_BYTES = 40_000  # so that base64 inside an unknown block cannot swell an estimate
_LINK = re.compile(rb'"\s*(https?|data):', re.IGNORECASE)  # a JSON string that a vendor may open as a file


class Notes:
    """Collects, while a request is decoded, the content that the neutral form cannot hold.

    A passthrough keeps that content. A translation drops it or refuses the request.
    """

    def __init__(self) -> None:
        self.dropped: dict[str, None] = {}
        self.blockers: list[tuple[str, str]] = []
        self.signatures: list[str] = []
        self.hosted: list[str] = []
        self.unread_bytes = 0
        self.unknown_size = False
        self.effort: str | None = None  # a reasoning effort that is set in mid-conversation

    def drop(self, name: str, content: Any = None) -> None:
        """Record something that a translation leaves out. `content` still counts towards the token estimate."""
        self.dropped[name] = None
        self._count_unread(content)

    def drop_rest(self, obj: Json, known: Set[str], prefix: str = "") -> None:
        """Record every field of `obj` that is not `known` as left out, unless it is empty."""
        if not obj.keys() <= known:
            self.dropped.update(
                (prefix + name, None)
                for name, value in obj.items()
                if name not in known and value not in (None, [], {})
            )
            if not prefix:
                # Some hosts put a field of their own, such as `documents`, into the prompt.
                sizes = (len(wire.dumps(value)) for name, value in obj.items() if name not in known)
                self.unread_bytes += sum(size for size in sizes if size > _MAX_SETTING_BYTES)

    def block(self, param: str, what: str, content: Any = None) -> None:
        """Record something that cannot be left out without changing the meaning, so a translation is refused."""
        self.blockers.append((param, what[:100]))
        if _LINK.search(self._count_unread(content)):
            self.unknown_size = True

    def as_fields(self) -> Json:
        """The notes as keyword arguments for Request."""
        return {
            "dropped": tuple(self.dropped),
            "blockers": tuple(self.blockers),
            "signatures": tuple(self.signatures),
            "hosted": tuple(self.hosted),
            "unread_bytes": self.unread_bytes,
            "unknown_size": self.unknown_size,
        }

    def _count_unread(self, content: Any) -> bytes:
        """Add content to the token estimate, and return as much of its JSON as was counted."""
        whole = b"" if content is None else wire.dumps(content)
        self.unread_bytes += min(len(whole), _MAX_UNREAD_BYTES)
        self.unknown_size |= len(whole) > _MAX_UNREAD_BYTES
        return whole[:_MAX_UNREAD_BYTES]


def path(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key


def get(obj: Json, key: str, kind: type[T], where: str = "") -> T | None:
    """An optional field of the given type. Another type is a 400."""
    value = obj.get(key)
    if value is None or type(value) is kind:
        return value
    raise invalid(path(where, key), f"must be {_TYPE_NAMES[kind]}")


def need(obj: Json, key: str, kind: type[T], where: str = "") -> T:
    """A required field of the given type."""
    value = obj.get(key)
    if type(value) is kind:
        return value
    raise invalid(path(where, key), "is required" if value is None else f"must be {_TYPE_NAMES[kind]}")


def string(obj: Json, key: str, where: str = "") -> str:
    """An optional string, or "" if it is absent."""
    value = obj.get(key)
    return value if type(value) is str else get(obj, key, str, where) or ""


def section(obj: Json, key: str, where: str = "") -> Json:
    """An optional object, or an empty one if it is absent."""
    return get(obj, key, dict, where) or {}


def objects(obj: Json, key: str, where: str = "") -> Iterator[tuple[Json, str]]:
    """Each object of an optional array, with its path."""
    base, items = f"{where}.{key}" if where else key, obj.get(key)
    for index, item in enumerate(items if type(items) is list else get(obj, key, list, where) or ()):
        if type(item) is not dict:
            raise invalid(f"{base}[{index}]", "must be an object")
        yield item, f"{base}[{index}]"


def content(obj: Json, key: str, where: str, notes: N, read: Callable[[Json, str, N], Iterable[T]]) -> list[T | Text]:
    """Read message content into parts. It is a string, or an array whose objects `read` converts."""
    value = obj.get(key)
    if type(value) is str:
        return [Text(value)]
    if value is not None and type(value) is not list:
        raise invalid(path(where, key), "must be a string or an array")
    parts: list[T | Text] = []
    for item, at in objects(obj, key, where):
        if len(item) == 2 and item.get("type") == "text" and type(item.get("text")) is str:
            parts.append(Text(item["text"]))  # fast path: the commonest part, and alike in three formats
        else:
            parts += read(item, at, notes)
    return parts


def strings(obj: Json, key: str, where: str = "") -> tuple[str, ...]:
    """An optional array of strings. A lone string counts as an array of one."""
    value = obj.get(key)
    items = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise invalid(path(where, key), "must be an array of strings")
    return tuple(items)


def modalities(obj: Json, key: str, where: str = "") -> tuple[str, ...]:
    """The kinds of output that a request asks for, in lower case, or none if it asks only for text."""
    kinds = dict.fromkeys(kind.strip().lower() for kind in strings(obj, key, where))
    kinds.pop("modality_unspecified", None)
    return tuple(kinds) if kinds.keys() - {"text"} else ()


def integer(obj: Json, key: str, low: int, high: int = MAX_TOKENS, where: str = "") -> int | None:
    value = obj.get(key)
    if value is None:
        return None
    if type(value) not in (int, float) or not low <= value <= high or value != int(value):
        raise invalid(path(where, key), f"must be a whole number from {low:,} to {high:,}")
    return int(value)


def sampling(obj: Json, names: dict[str, str], where: str = "") -> dict[str, float]:
    """Read the sampling parameters and check their ranges. `names` maps each neutral name to the format's own."""
    found = {}
    for name, key in names.items():
        if (value := obj.get(key)) is not None:
            low, high = SAMPLING_RANGES[name]
            if type(value) not in (int, float) or not low <= value <= high:
                raise invalid(path(where, key), f"must be a number from {low} to {high}")
            found[name] = value
    return found


def effort(obj: Json, key: str, where: str = "") -> str | None:
    """An optional reasoning effort, in lower case."""
    return string(obj, key, where).strip().lower() or None


def namespace(obj: Json, key: str, where: str) -> str:
    """Read a tool namespace. Its length is limited because it is repeated in the name of each of its tools."""
    name = string(obj, key, where)
    if len(name) > MAX_NAME:
        raise invalid(path(where, key), f"must be at most {MAX_NAME} characters long")
    return name


def model_name(name: str) -> str:
    name = name.strip()
    if not name or len(name) > MAX_NAME or not name.isprintable():
        raise invalid("model", f"must be a name of 1 to {MAX_NAME} printable characters")
    return name


def cache_mark(obj: Json, where: str) -> CacheMark:
    """Read a cache breakpoint: Anthropic's `cache_control`, which OpenRouter's clients also send, or OpenAI's."""
    if "cache_control" in obj and (mark := get(obj, "cache_control", dict, where)):
        return string(mark, "ttl", where + ".cache_control") or "default"
    return "default" if obj.get("prompt_cache_breakpoint") else ""


def result(call_id: str, parts: Iterable[Part], mark: CacheMark = "", error: bool = False) -> Result:
    """Build a tool result. A breakpoint on one of its parts moves to the result, since more formats allow it there."""
    shown = []
    for part in parts:
        if type(part) is Text or type(part) is Media:
            shown.append(part)
            mark = mark or part.cache
    return Result(call_id, tuple(shown), error, mark)


def linked_media(link: str, default_mime: str, where: str, **more: Any) -> Media:
    """Read media given as a data URL or an ordinary URL. The gateway never fetches it."""
    if link[:5].lower() != "data:":
        stored_objects.refuse_link(link, where)
        mime = mimetypes.guess_type(link.partition("?")[0][-20:])[0] or default_mime
        # The client chooses how a link ends, so that must not make a sound or a document pass for something cheaper.
        differs = mime.partition("/")[0] != default_mime.partition("/")[0]
        if differs and default_mime.startswith("audio/"):
            mime = default_mime
        return Media(mime, url=link, type_in_doubt=differs, **more)
    head, _, data = link[5:].partition(",")
    if not head.lower().endswith(";base64") or not data:
        raise invalid(where, "a data URL must have the form data:TYPE;base64,DATA")
    return Media(media_type(head) or default_mime, data=data, **more)


def media_type(text: str) -> str:
    """Normalise a MIME type: lower case, no parameters, and `image/jpeg` for `image/jpg`."""
    return text.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")


def file_media(data: str, name: str, where: str, cache: CacheMark) -> Media:
    """Read OpenAI's `file_data`: a URL, or bare base64 whose type is guessed from the file's name."""
    mime = mimetypes.guess_type(name[-20:])[0] or "application/pdf"
    if ":" in data[:24]:
        return linked_media(data, mime, where, name=name, cache=cache)
    return Media(mime, data=data, name=name, cache=cache)


def free_text_tool(spec: Json, where: str, namespace: str = "", kind: ToolKind = "custom") -> Tool:
    """Convert OpenAI's `custom` tool to a function with one string argument, whose description holds the grammar."""
    form = section(spec, "format", where)
    grammar = section(form, "grammar", where + ".format") or form
    about = "The tool's whole input, as raw text."
    if definition := string(grammar, "definition", where + ".format"):
        about += f" It must follow this {string(grammar, 'syntax', where + '.format')} grammar:\n{definition}"
    schema = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return Tool(need(spec, "name", str, where), string(spec, "description", where), schema, None, namespace, kind)


def wrap_free_text(text: str) -> str:
    """A free-text tool's input, as the JSON arguments of the function that stands for the tool."""
    return wire.to_text({"input": text})


def unwrap_free_text(arguments: str) -> str:
    """The reverse of `wrap_free_text`. Arguments of any other shape are returned unchanged."""
    text = (wire.to_object(arguments) or {}).get("input")
    return text if isinstance(text, str) else arguments
