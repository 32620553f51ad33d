"""What a site charged for a model, before the group's multiplier."""

import re
from decimal import Decimal
from fractions import Fraction

from gateway.billing.pricing.price_config import PriceChange
from gateway.importers.one_api import built_in, expressions
from gateway.importers.one_api.options import Options, exact
from gateway.importers.one_api.price_list import PER_CALL, Listed
from gateway.importers.report import Report, Topic
from gateway.importers.site import NO_PRICE, Dollars, NotCarriedError, exact_prices
from gateway.protocol.types import ANTHROPIC, GEMINI

_SELF_USE_RATIO = Fraction(75, 2)
_CACHE_WRITE, _HOUR_WRITE = Fraction(5, 4), Fraction(8, 5)
_SEARCH, _GOOGLE_SEARCH = Fraction(10, 1000), Fraction(14, 1000)
_BY_EXPRESSION = "tiered_expr"
_UNLISTED = Listed()
_MEDIA = ("image", "speech", "transcription")
_IMAGES_AS_TOKENS = re.compile(r"gemini|banana|gpt-.*image", re.IGNORECASE)
_HEARS = re.compile(r"gemini|audio|omni", re.IGNORECASE)
# The larger and finer of DALL-E's images cost a multiple of its price.
_IMAGE_SIZES = {
    "dall-e-2": {"256x256": "0.4", "512x512": "0.45"},
    "dall-e-3": {"1024x1024.hd": "2", "1024x1792": "2", "1792x1024": "2", "1024x1792.hd": "3", "1792x1024.hd": "3"},
}
# new-api prices each of these families of names under one name.
PATTERNS = re.compile(r"gpt-4o?-gizmo|gemini-2\.5-(flash-lite|flash|pro)(?=.*-thinking-)")


def of(
    options: Options, asked: str, mapped: str, channel_type: int, speaks: str | None, kind: str, report: Report
) -> PriceChange:
    """A model's prices at one channel. `speaks` is the upstream's wire format, if its vendor also runs searches."""
    try:
        if not options.is_new_api:
            return exact_prices(_one_api(options, mapped, channel_type, kind, report))
        (_, base), *tiers = _new_api(options, asked, speaks, kind, report).items()
        search = {"search": _GOOGLE_SEARCH if speaks == GEMINI else _SEARCH} if speaks and kind == "chat" else {}
        return exact_prices({**base, **search}, dict(tiers))
    except NotCarriedError as error:
        report.note(Topic.UNPRICED, asked, error)
        return NO_PRICE


def _new_api(options: Options, asked: str, speaks: str | None, kind: str, report: Report) -> dict[int, Dollars]:
    """The prices by the prompt size above which they apply, from 0 up."""
    family = PATTERNS.match(asked)
    name = f"{family[0]}-{'thinking-' * bool(family[1])}*" if family else asked
    listed = options.listed.get(asked, _UNLISTED)
    if (expression := _expression(options, asked, listed)) is not None:
        _check_counted_in_tokens(name, kind)
        tiers = expressions.prices(expression, unnamed_cache_is_free=speaks == ANTHROPIC)
        return {above: _with_media(name, kind, tier) for above, tier in tiers.items()}
    if listed.model_name:
        per_call = _given(listed.model_price) if listed.quota_type == PER_CALL else None
    else:
        per_call = options.ratio("ModelPrice", name)
    if per_call is not None:
        return {0: _per_call(name, kind, per_call)}
    _check_counted_in_tokens(name, kind)
    fresh = _model_ratio(options, name, listed, report) * options.dollars_per_million
    if not fresh:
        return {0: _with_media(name, kind, {"input": fresh, "output": fresh})}
    output = _completion_ratio(options, name, listed) if kind in ("chat", "image") else Fraction(1)
    write = _first(_given(listed.create_cache_ratio), options.ratio("CreateCacheRatio", name), _CACHE_WRITE)
    ratios = {
        "input": Fraction(1),
        "cache_read": _cache_ratio(options, name, listed) if kind == "chat" else Fraction(1),
        "cache_write": write,
        "cache_write_long": write * _HOUR_WRITE,
        "output": output,
        **_media_ratios(options, name),
    }
    return {0: _with_media(name, kind, {unit: fresh * ratio for unit, ratio in ratios.items()})}


def _expression(options: Options, name: str, listed: Listed) -> str | None:
    if listed.billing_expr and listed.billing_mode in (None, "", _BY_EXPRESSION):
        return listed.billing_expr
    if options.value("billing_setting.billing_mode", dict[str, str], {}).get(name) == _BY_EXPRESSION:
        return options.value("billing_setting.billing_expr", dict[str, str], {}).get(name, "")
    return None


def _per_call(name: str, kind: str, price: Fraction) -> Dollars:
    if kind != "image" or "gemini" in name.lower():
        return _with_media(name, kind, {"input": Fraction(0), "output": Fraction(0), "request": price})
    sizes = {f"image.{size}": price * Fraction(times) for size, times in _IMAGE_SIZES.get(name, {}).items()}
    return {"image": price, **sizes}


def _model_ratio(options: Options, name: str, listed: Listed, report: Report) -> Fraction:
    stored, shown = options.ratio("ModelRatio", name), _given(listed.model_ratio)
    # The price list shows the ratio for unknown names even if the site refuses them.
    if (ratio := stored if shown in (None, _SELF_USE_RATIO) else shown) is not None:
        return ratio
    if shown is None and not options.has("ModelRatio"):
        raise built_in.unknown("ModelRatio")
    if not options.is_on("SelfUseModeEnabled"):
        raise NotCarriedError("the old site had no price for it either, and refused it")
    report.note(Topic.PENALTY_PRICE, name, "ratio 37.5")
    return _SELF_USE_RATIO


def _completion_ratio(options: Options, name: str, listed: Listed) -> Fraction:
    if listed.completion_ratio is not None:
        return exact(listed.completion_ratio)
    stored = options.ratio("CompletionRatio", name)
    if stored is not None and "/" in name:
        return stored
    if locked := built_in.find(built_in.NEW_API_LOCKED_COMPLETION, name, "CompletionRatio"):
        return locked
    return _first(built_in.find(built_in.NEW_API_COMPLETION, name, "CompletionRatio") if stored is None else stored)


def _cache_ratio(options: Options, name: str, listed: Listed) -> Fraction:
    # A price list leaves out the ratio of a model that has none, but an older one has no such ratios at all.
    if listed.model_name and any(other.cache_ratio is not None for other in options.listed.values()):
        return _first(_given(listed.cache_ratio), Fraction(1))
    if options.has("CacheRatio"):
        return _first(options.ratio("CacheRatio", name), Fraction(1))
    return _first(built_in.find(built_in.NEW_API_CACHE, name, "CacheRatio"))


def _media_ratios(options: Options, name: str) -> Dollars:
    heard, spoken = options.ratio("AudioRatio", name), options.ratio("AudioCompletionRatio", name)
    ratios = {
        "input_image": options.ratio("ImageRatio", name),
        "input_audio": heard,
        "output_audio": None if spoken is None else _first(heard, Fraction(1)) * spoken,
    }
    return {unit: ratio for unit, ratio in ratios.items() if ratio is not None}


def _one_api(options: Options, name: str, channel_type: int, kind: str, report: Report) -> Dollars:
    if kind in _MEDIA and not (kind == "image" and "gemini" in name):
        raise _not_in_tokens(kind)
    name = name.removesuffix("-internet") if name.startswith(("qwen-", "command-")) else name
    listed = options.listed.get(name, _UNLISTED)

    def ratio(option: str, shown: Decimal | None, table: built_in.Table) -> Fraction | None:
        given = (options.ratio(option, f"{name}({channel_type})"), _given(shown), options.ratio(option, name))
        found = next((one for one in given if one is not None), None)
        return built_in.find(table, name, option) if found is None else found

    if (fresh := ratio("ModelRatio", listed.model_ratio, built_in.ONE_API_MODEL)) is None:
        report.note(Topic.PENALTY_PRICE, name, "ratio 30")
    fresh = _first(fresh, built_in.ONE_API_UNLISTED) * options.dollars_per_million
    output = ratio("CompletionRatio", listed.completion_ratio, built_in.ONE_API_COMPLETION)
    return _with_media(name, kind, {"input": fresh, "cache_read": fresh, "output": fresh * _first(output)})


def _with_media(name: str, kind: str, prices: Dollars) -> Dollars:
    """Price sound and images as other tokens, as the old site did. Without a price they would be refused here."""
    heard = {"input_audio": prices["input"]} if _HEARS.search(name) and kind == "chat" else {}
    drawn = {"output_image": prices["output"]} if kind == "image" else {}
    return {**heard, **drawn, **prices}


def _check_counted_in_tokens(name: str, kind: str) -> None:
    if kind in _MEDIA and not (kind == "image" and _IMAGES_AS_TOKENS.search(name)):
        raise _not_in_tokens(kind)


def _not_in_tokens(kind: str) -> NotCarriedError:
    return NotCarriedError(f"the old program has a way of its own to count {kind} as tokens")


def _given(number: Decimal | None) -> Fraction | None:
    return None if number is None else exact(number)


def _first(*choices: Fraction | None) -> Fraction:
    return next(choice for choice in choices if choice is not None)
