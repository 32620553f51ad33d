"""Finds the errors that can reach the request log as plain text, with no code, by reading the gateway's source."""

import ast
import itertools
import re
from functools import cache

from tests.console.messages import SOURCE

VALUE = "◇"  # stands for whatever is known only when the error is made
_LOGGED = (
    "protocol/",
    "endpoints/",
    "upstreams/",
    "relay/",
    "routing/",
    "billing/",
    "api/bod",
    "api/uploads",
    "api/proxy",
)
# Which argument of each call is the text.
_TEXT_AT = dict.fromkeys(("UnpricedError", "unavailable", "unpriced"), 0)
_TEXT_AT |= dict.fromkeys(("GatewayError", "NoCreditError", "UpstreamError", "SilenceError", "invalid", "block"), 1)
_COMMON_WORDS = (
    "a an and are as at be by can cannot for from has have in is it its no not of on or that the this to was with"
)
_NOT_PROSE = r"`[^`]*`|(?:npm|pip) install|first start"  # the last is the name of the owner's first key
_ENGLISH = re.compile(
    rf"(?<![\w./=-])(?:[A-Za-z][a-z]+ [a-z]{{2,}}|(?i:{'|'.join(_COMMON_WORDS.split())}))(?![\w./=:-]\w|\w)", re.ASCII
)


def english_in(text):
    """The English in a Chinese text: two words in a row, or a common one. A name, a value or a command is neither."""
    return _ENGLISH.findall(re.sub(_NOT_PROSE, "", text))


@cache
def sentences(source=SOURCE, folders=_LOGGED):
    """Each text, and one place where it is made."""
    found = {}
    for path in sorted(source.rglob("*.py")):
        if (name := path.relative_to(source).as_posix()).startswith(folders):
            tree = ast.parse(path.read_text())
            text_at = _TEXT_AT | ({"ValueError": 0} if name == "protocol/wire.py" else {})  # which a 400 quotes
            constants = [node for node in tree.body if isinstance(node, ast.Assign)]
            for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
                values = _assigned([*constants, *ast.walk(function)])
                for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
                    at = text_at.get(getattr(call.func, "id", None) or getattr(call.func, "attr", None), 99)
                    for text in _texts(call.args[at], values) if at < len(call.args) else ():
                        found[text] = f"{name}:{call.lineno}"
    return {text: place for text, place in found.items() if re.search("[a-z]+ [a-z]", text.replace(VALUE, "x "))}


def _assigned(nodes):
    values = {}
    for node in nodes:
        for target in node.targets if isinstance(node, ast.Assign) else ():
            values.setdefault(getattr(target, "id", None), []).append(node.value)
    return values


def _texts(node, values):
    """Every text that an expression can be."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr(parts):
            return ["".join(choice) for choice in itertools.product(*(_texts(part, values) for part in parts))]
        case ast.BinOp(left, ast.Add(), right):
            return _texts(ast.JoinedStr([left, right]), values)
        case ast.FormattedValue(inner) | ast.Subscript(inner):
            return _texts(inner, values)
        case ast.IfExp(_, one, other):
            return _texts(one, values) + _texts(other, values)
        case ast.Dict(_, choices) | ast.BoolOp(_, choices) if choices:
            return [text for choice in choices for text in _texts(choice, values)]
        case ast.Name(name) if name in values:
            others = {other: nodes for other, nodes in values.items() if other != name}
            return [text for value in values[name] for text in _texts(value, others)]
    return [VALUE]
