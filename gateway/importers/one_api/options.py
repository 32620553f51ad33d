"""A site's options. A row exists only once it has been saved, and until then the program's built-in value holds."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec

from gateway.billing import money
from gateway.importers import databases
from gateway.importers.one_api.price_list import Listed

NEW_API, ONE_API = "new-api", "one-api"
Ratios = dict[str, Decimal | None]
_MAX_EXPONENT = 400  # beyond any float that the old program could have read


class Options:
    def __init__(
        self, program: str, stored: Mapping[str, str], from_price_list: Mapping[str, str], listed: Mapping[str, Listed]
    ) -> None:
        self.is_new_api = program == NEW_API
        self.listed = listed  # the prices that the running site gave, by model
        self._texts = {**from_price_list, **{name: text.strip() for name, text in stored.items() if text.strip()}}
        # The running site's ratios have its built-in ones among them.
        self._texts |= {name: text for name, text in from_price_list.items() if name != "GroupRatio"}
        self._decoded: dict[str, Any] = {}
        self.quota_per_dollar = exact(self.value("QuotaPerUnit", Decimal, Decimal(500_000)))
        if self.quota_per_dollar <= 0:
            raise databases.damaged("the option QuotaPerUnit is not above zero")
        self._nanos_per_quota = (money.NANO / self.quota_per_dollar).as_integer_ratio()

    def has(self, name: str) -> bool:
        return name in self._texts

    def text(self, name: str) -> str:
        return self._texts.get(name, "")

    def is_on(self, name: str) -> bool:
        return self.text(name) == "true"

    def value(self, name: str, kind: Any, default: Any) -> Any:
        """An option that holds JSON."""
        if name not in self._decoded and self.has(name):
            try:
                self._decoded[name] = msgspec.json.decode(self.text(name), type=kind | None)
            except (ValueError, RecursionError) as error:
                raise databases.damaged(f"the option {name} cannot be read ({error})") from None
        found = self._decoded.get(name)
        return default if found is None else found

    def ratio(self, option: str, name: str) -> Fraction | None:
        found = self.value(option, Ratios, {}).get(name)
        return None if found is None else exact(found)

    def nanos(self, quota: int) -> int:
        nanos, per = self._nanos_per_quota
        return (2 * quota * nanos + per) // (2 * per)

    @property
    def dollars_per_million(self) -> Fraction:
        """The price of tokens at a ratio of 1, which is one quota for each."""
        return 1_000_000 / self.quota_per_dollar


def exact(number: Decimal) -> Fraction:
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise databases.damaged(f"{number} is not a number that a price can have")
    return Fraction(number)
