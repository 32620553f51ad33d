"""Finds every Message that the gateway's source makes, by reading it."""

import ast
from dataclasses import dataclass
from functools import cache
from string import Formatter

from gateway.base.messages import term
from tests.support import ROOT

SOURCE = ROOT / "gateway"
# Translation has no Messages, and `messages.py` and `errors.py` are the mechanism itself.
_NOT_READ = ("compat/", "protocol/", "base/messages.py", "base/errors.py")
_NOT_ON_PAGES = ("cli/", "importers/", "operations/")


@dataclass(frozen=True)
class Use:
    place: str
    code: str | None  # None if it is not a literal; so too the template
    template: str | None
    params: frozenset[str] | None = frozenset()  # None if they come from a ** argument

    @property
    def on_pages(self):
        return not self.place.startswith(_NOT_ON_PAGES)


def placeholders(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


@cache
def uses():
    paths = {path.relative_to(SOURCE).as_posix(): path for path in sorted(SOURCE.rglob("*.py"))}
    trees = {name: ast.parse(path.read_text()) for name, path in paths.items() if not name.startswith(_NOT_READ)}
    errors = _error_classes(trees.values())
    calls = [(name, node) for name, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [use for name, call in calls if (use := _use(f"{name}:{call.lineno}", call, errors))]


def _use(place, call, errors):
    callee, first = _name(call.func), call.args[0] if call.args else None
    if callee == "term":
        return Use(place, _literal(first) and term(_literal(first)).code, _literal(first))
    is_text = isinstance(first, ast.Constant | ast.JoinedStr | ast.BinOp)
    # An error may also be given a Message that was made elsewhere.
    if callee == "Message" or (callee in errors and (is_text or call.keywords)):
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        params = None if None in keywords else frozenset(keywords.keys() - {"code", "hint"})
        return Use(place, _literal(keywords.get("code")), _literal(first), params)
    return None


def _error_classes(trees):
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    found = {"InputError", "NotFoundError"}
    while more := {node.name for node in classes if found & set(map(_name, node.bases))} - found:
        found |= more
    return found


def _name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _literal(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
