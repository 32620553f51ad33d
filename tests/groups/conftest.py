from decimal import Decimal

import pytest
import requests

from tests.support import CHAT, Gateway, Turn, Usage, Vendor, cost, free_port, post

USAGE = Usage(input=1000, output=100)
PRICES = ("--input-price=3", "--output-price=15")


class Site(Gateway):
    """Two providers, `cheap` and `direct`, each a vendor of its own and each with a group of its name."""

    def stock(self, vendors):
        self.vendors = vendors
        for name, vendor in vendors.items():
            self.run("provider", "add", name, "--base-url", vendor.url(CHAT), "--format", CHAT, "--key", f"{name}-0123")
            self.run("provider", "set", name, *PRICES)
            self.run("model", "add", f"only-{name}", "--provider", name, *PRICES)
        self.run("model", "add", "both", "--provider", "direct", *PRICES)
        self.run("model", "target", "add", "both", "--provider", "cheap", "--priority", "2", *PRICES)
        self.run("group", "add", "cheap", "--providers", "cheap", "--multiplier", "0.5")
        self.run("group", "add", "direct", "--providers", "direct", "--multiplier", "2")

    def member(self, *options):
        """A new user's name, in a new group of the same name that has these options."""
        user, _ = self.customer()
        self.run("group", "add", user, *options)
        self.run("user", "set", user, "--group", user)
        return user

    def key(self, user, *options):
        return self.run("key", "add", user, *options)

    def call(self, key, model, body=None, **options):
        return post(CHAT, self.url, key, model, body, **options)

    def served(self, key, model):
        """The provider that answered a call, and the multiplier at which it was charged."""
        reply = self.call(key, model)
        assert reply.status_code == 200, reply.text
        logged = self.json("log", "show", reply.headers["X-Request-Id"])
        assert reply.json()["choices"][0]["message"]["content"] == logged["provider"]
        return logged["provider"], float(Decimal(logged["cost"]) / cost(USAGE))

    def refused(self, key, model):
        """The code of a 403, for a call that reached no vendor."""
        sent = [len(vendor.requests) for vendor in self.vendors.values()]
        reply = self.call(key, model)
        assert reply.status_code == 403, reply.text
        assert sent == [len(vendor.requests) for vendor in self.vendors.values()]
        return reply.json()["error"]["code"]

    def get(self, key, path):
        return requests.get(self.url + path, headers={"Authorization": f"Bearer {key}"}, timeout=30)

    def models(self, key):
        return sorted(model["id"] for model in self.get(key, "/v1/models").json()["data"])


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    vendors = {"cheap": Vendor(), "direct": Vendor()}
    for name, vendor in vendors.items():
        vendor.overlook()
        vendor.always(lambda _, name=name: Turn(name, usage=USAGE))
    running = Site(tmp_path_factory.mktemp("groups"), GATEWAY_PROXY_BIND=f"127.0.0.1:{free_port()}")
    running.stock(vendors)
    yield running.start()
    running.kill()
    for vendor in vendors.values():
        vendor.close()
