"""The file that `--prices` names: what a running site says of its prices, with its built-in ones worked in.

It is the reply of new-api's /api/pricing, or of either program's /api/option/.
"""

import json
from decimal import Decimal
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.base.errors import InputError
from gateway.importers import databases

_PRICE_OPTIONS = ("ModelRatio", "CompletionRatio", "CacheRatio", "CreateCacheRatio", "ModelPrice")
PER_CALL = 1


class Listed(Struct, frozen=True):
    """One model's prices, or else one option."""

    model_name: str = ""
    quota_type: int = 0
    model_ratio: Decimal | None = None
    completion_ratio: Decimal | None = None
    cache_ratio: Decimal | None = None
    create_cache_ratio: Decimal | None = None
    model_price: Decimal | None = None
    billing_mode: str | None = None
    billing_expr: str | None = None
    key: str = ""
    value: str = ""


class _Reply(Struct):
    data: list[Listed]
    group_ratio: dict[str, float] | None = None


def read(path: Path) -> tuple[dict[str, str], dict[str, Listed]]:
    """The options that the file gives, and its models."""
    try:
        found = json.loads(databases.read_file(path))
        reply = msgspec.convert({"data": found} if isinstance(found, list) else found, _Reply)
    except (ValueError, RecursionError) as error:
        raise _not_a_price_list(path, str(error)) from None
    options = {row.key: row.value for row in reply.data if row.key in _PRICE_OPTIONS and row.value.strip()}
    models = {row.model_name: row for row in reply.data if row.model_name}
    if not (options or models):
        raise _not_a_price_list(path, "it lists no model")
    return options | ({"GroupRatio": json.dumps(reply.group_ratio)} if reply.group_ratio else {}), models


def _not_a_price_list(path: Path, reason: str) -> InputError:
    return InputError(
        "{path} is not a price list: {reason}. Save the reply of the old site's /api/pricing or /api/option/.",
        code="import_bad_price_list",
        path=str(path),
        reason=reason,
    )
