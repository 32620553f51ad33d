"""What vendors charge that the catalog does not say."""

import re
from fractions import Fraction

from gateway.billing.pricing import price_config
from gateway.billing.pricing.price_config import PriceConfig

# The catalog has one price for cache writes. These families charge this many times the input price for a long one.
_LONG_WRITES = {"claude": Fraction(2), "gpt-": Fraction(5, 2)}
# The catalog lists these vendors' off-peak prices.
_HOURS = {"deepseek": "Mon-Fri 01:00-04:00=2; Mon-Fri 06:00-10:00=2"}
# Models whose images cost this many times their text. The catalog has one output price, which may be either. Each row
# has the price above which it is taken for that of images.
_IMAGE_MODELS = (
    (r"gemini-2\.5-flash-image", 12, 10),
    (r"gemini-[\d.]+-pro-image", 10, 40),
    (r"gemini-([\d.]+-flash(-lite)?-image|nano-banana)", 20, 15),
)
# Prices in units that the catalog has for no model, or not at every host.
_OTHER_UNITS = (
    (r"gpt-audio(?!-mini)", {"input_audio": "32", "output_audio": "64"}),
    (r"gpt-image-2", {"input_image": "8"}),
)


def complete(listed: PriceConfig, model: str, vendor: str) -> PriceConfig:
    """A model's catalog prices with what they lack."""
    if not listed:
        return listed
    name, prices = model.lower().rpartition("/")[2], price_config.units_of(listed)
    for family, factor in _LONG_WRITES.items():
        if family in model.lower() and "cache_write" in prices:
            prices.setdefault("cache_write_long", price_config.times(prices["input"], factor))
    for pattern, more in _OTHER_UNITS:
        prices = more | prices if re.match(pattern, name) else prices
    for pattern, ratio, threshold in _IMAGE_MODELS:
        if re.match(pattern, name) and "output" in prices and "output_image" not in prices:
            text = Fraction(1, ratio) if Fraction(prices["output"]) > threshold else Fraction(1)
            prices["output_image"] = price_config.times(prices["output"], text * ratio)
            prices["output"] = price_config.times(prices["output"], text)
    if re.match(r"gemini-.*-tts", name) and "output" in prices:  # all of its output is sound
        prices.setdefault("output_audio", prices["output"])
    config: PriceConfig = {**listed, **price_config.of_units(prices)}
    config["tiers"] = [complete(tier, model, "") for tier in listed.get("tiers", ())]
    if vendor in _HOURS:
        config["time_prices"] = _HOURS[vendor]
    return config
