"""new-api's price expressions, as far as they are fixed prices that may step with the size of the prompt.

    len <= 200000 ? tier("short", p * 3 + c * 15) : tier("long", p * 6 + c * 22.5)

An expression is worked out once for each range of sizes, with the counts of tokens left as unknowns.
"""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction

from gateway.billing.pricing.units import MILLION
from gateway.importers.site import Dollars, NotCarriedError

_UNITS = {
    "p": "input",
    "c": "output",
    "cr": "cache_read",
    "cc": "cache_write",
    "cc1h": "cache_write_long",
    "img": "input_image",
    "img_o": "output_image",
    "ai": "input_audio",
    "ao": "output_audio",
}
_CACHE = ("cr", "cc", "cc1h")
_ONE, _LENGTH = "", "len"
_TOKEN = re.compile(r"""(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?|\w+|"[^"]*"|'[^']*'|[<>=!]=|&&|\|\||\S""")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MAX_LENGTH, _MAX_TIERS = 4000, 10

Sum = dict[str, Fraction]  # what each unknown is multiplied by. The constant is under _ONE


def prices(expression: str, *, unnamed_cache_is_free: bool) -> dict[int, Dollars]:
    """The prices by the prompt size above which they apply, from 0 up."""
    tokens = _TOKEN.findall(expression.strip().removeprefix("v1:")) if len(expression) <= _MAX_LENGTH else []
    first = _Evaluation(tokens, 1)
    tiers = [(0, first.result())]
    if len(first.steps) > _MAX_TIERS:
        raise NotCarriedError(f"its price expression has more than {_MAX_TIERS} tiers")
    for above in sorted(step for step in first.steps if step > 0):
        if (total := _Evaluation(tokens, above + 1).result()) != tiers[-1][1]:
            tiers.append((above, total))
    named = [name for name in _UNITS if name in ("p", "c") or name in tokens]
    has_fee = any(_ONE in total for _, total in tiers)

    def by_unit(total: Sum) -> Dollars:
        unnamed = Fraction(0 if unnamed_cache_is_free else total.get("p", 0))
        found = {_UNITS[name]: unnamed for name in _CACHE} | {
            _UNITS[name]: total.get(name, Fraction()) for name in named
        }
        return found | ({"request": total.get(_ONE, Fraction()) / MILLION} if has_fee else {})

    return {above: by_unit(total) for above, total in tiers}


class _Evaluation:
    """Reads an expression from left to right for one size of prompt. Each method reads one level of precedence."""

    def __init__(self, tokens: list[str], length: int) -> None:
        self._left, self._length = tokens[::-1], length
        self.steps: set[int] = set()  # the sizes above which a comparison changes

    def result(self) -> Sum:
        try:
            total = _number(self._choice())
        except (ValueError, ZeroDivisionError, RecursionError):
            raise _unreadable() from None
        if self._left:
            raise _unreadable()
        if _LENGTH in total:
            raise _not_fixed("a price for len")
        return total

    def _choice(self) -> Sum | bool:
        condition = self._either()
        if not self._take("?"):
            return condition
        then = self._choice()
        self._expect(":")
        otherwise = self._choice()
        return then if _truth(condition) else otherwise

    def _either(self) -> Sum | bool:
        return self._joined(self._both, ("||", "or"), operator.or_)

    def _both(self) -> Sum | bool:
        return self._joined(self._comparison, ("&&", "and"), operator.and_)

    def _joined(
        self, side: Callable[[], Sum | bool], signs: tuple[str, str], join: Callable[[bool, bool], bool]
    ) -> Sum | bool:
        value = side()
        while self._take(*signs):
            value = join(_truth(value), _truth(side()))
        return value

    def _comparison(self) -> Sum | bool:
        left = self._sum()
        if not (sign := self._take(*_COMPARISONS)):
            return left
        difference = _added(_number(left), _number(self._sum()), -1)
        if others := difference.keys() - {_ONE, _LENGTH}:
            raise _not_fixed(f"a condition on {min(others)}")
        slope, constant = difference.get(_LENGTH, Fraction()), difference.get(_ONE, Fraction())

        def holds(length: int) -> bool:
            return _COMPARISONS[sign](slope * length + constant, 0)

        if slope:
            edge = math.floor(-constant / slope)
            self.steps.add(edge if holds(edge) != holds(edge + 1) else edge - 1)
        return holds(self._length)

    def _sum(self) -> Sum | bool:
        value = self._product()
        while sign := self._take("+", "-"):
            value = _added(_number(value), _number(self._product()), 1 if sign == "+" else -1)
        return value

    def _product(self) -> Sum | bool:
        value = self._atom()
        while sign := self._take("*", "/"):
            left, right = _number(value), _number(self._atom())
            if sign == "*" and left.keys() <= {_ONE}:
                left, right = right, left
            value = _added({}, left, _constant(right) if sign == "*" else 1 / _constant(right))
        return value

    def _atom(self) -> Sum | bool:
        if self._take("("):
            return self._to_bracket()
        if self._take("-"):
            return _added({}, _number(self._atom()), -1)
        token = self._next()
        if token in _UNITS or token == _LENGTH:
            return {token: Fraction(1)}
        if token == "tier":
            self._expect("(")
            self._next()  # its name
            self._expect(",")
            return self._to_bracket()
        if token == "fixed":
            self._expect("(")
            return _added({}, {_ONE: _constant(_number(self._to_bracket()))}, MILLION)
        if token.isidentifier():
            raise _not_fixed(token[:30])
        return _added({}, {_ONE: Fraction(token.replace("_", ""))}, 1)

    def _to_bracket(self) -> Sum | bool:
        value = self._choice()
        self._expect(")")
        return value

    def _take(self, *wanted: str) -> str:
        return self._left.pop() if self._left and self._left[-1] in wanted else ""

    def _expect(self, wanted: str) -> None:
        if not self._take(wanted):
            raise _unreadable()

    def _next(self) -> str:
        if not self._left:
            raise _unreadable()
        return self._left.pop()


def _added(total: Sum, more: Sum, times: Fraction | int) -> Sum:
    return {name: value for name in total | more if (value := total.get(name, 0) + more.get(name, Fraction()) * times)}


def _constant(value: Sum) -> Fraction:
    if value.keys() - {_ONE}:
        raise _not_fixed("a product of counts")
    return value.get(_ONE, Fraction())


def _number(value: Sum | bool) -> Sum:
    if isinstance(value, bool):
        raise _unreadable()
    return value


def _truth(value: Sum | bool) -> bool:
    if not isinstance(value, bool):
        raise _unreadable()
    return value


def _unreadable() -> NotCarriedError:
    return NotCarriedError("its price expression cannot be read as fixed prices")


def _not_fixed(what: str) -> NotCarriedError:
    return NotCarriedError(f"its price expression uses {what}, so it has no fixed price")
