"""Routes with a fallback, and what the operator sees of their health."""

import time

from gateway.alerts import conditions
from tests.support import CHAT
from tests.support.deployment import MODELS, PRICES

KEYS = ["key-a-0123456789", "key-b-0123456789", "key-c-0123456789"]


def add_fallback(route, provider, format):
    prices = [f"--{bucket}-price={price}" for bucket, price in PRICES.items()]
    target = ["--provider", provider, "--upstream-model", MODELS[format], "--format", format]
    route.gateway.run("model", "target", "add", route.model, *target, *prices)


def states(route):
    return [key["state"] for key in route.gateway.json("provider", "key", "list", route.provider)]


def with_fallback(gateway, new_vendor, format=CHAT, **options):
    """A route to the model "m" at a first vendor, that vendor, and a second one that is its fallback."""
    first, second = new_vendor(), new_vendor()
    route = gateway.route(first, format, "m", **options)
    add_fallback(route, gateway.provider(second, CHAT), CHAT)
    return route, first, second


def alerts(route):
    """The kinds of alert that stand for a route's provider."""
    route.gateway.open()
    return [found.kind for found in conditions.current(time.time(), 0) if found.subject == route.provider]
