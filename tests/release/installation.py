"""Opens a copy of the installation that the release made, and starts a gateway on it.

The addresses stored in it are loopback ports that were closed long ago. `serving` points them at stand-ins of the
test's own before anything can call them, and leaves the stored secrets as they are.
"""

import contextlib
import gzip
import tarfile
from dataclasses import dataclass

import requests

from tests.support import CHAT, MESSAGES, Gateway, Vendor
from tests.support.processors import Epay, Stripe, Webhook

from . import DATA

SETTINGS = {"GATEWAY_WORKERS": "1", "GATEWAY_HOLD_SECONDS": "3"}


def open_folder(folder):
    """The data folder as an upgrade finds it, which is on SQLite."""
    gateway = Gateway(folder, GATEWAY_DATABASE_URL="", **SETTINGS)
    gateway.data_dir.mkdir(mode=0o700)
    with tarfile.open(DATA / "data_folder.tar.gz") as archive:
        for member in archive:
            (gateway.data_dir / member.name).touch(mode=0o600)
            (gateway.data_dir / member.name).write_bytes(archive.extractfile(member).read())
    return gateway


def restore_backup(folder):
    """The backup, restored into the database that `--database` names."""
    gateway = Gateway(folder, **SETTINGS)
    backup = gateway.folder / "backup.db"
    backup.write_bytes(gzip.decompress((DATA / "backup.db.gz").read_bytes()))
    gateway.run("restore", backup)
    return gateway


@dataclass
class Served:
    gateway: Gateway
    vendor: Vendor
    epay: Epay
    stripe: Stripe
    secrets: dict

    def call(self, method, path, body=None, key=None, headers=None):
        """With the admin token, unless a key is given."""
        headers = {"Authorization": f"Bearer {key or self.secrets['admin_token']}", **(headers or {})}
        return requests.request(method, self.gateway.url + path, json=body, headers=headers, timeout=60)


@contextlib.contextmanager
def serving(gateway, secrets):
    with contextlib.closing(Vendor()) as vendor, Epay() as epay, Stripe() as stripe, Webhook() as webhook:
        vendor.overlook()  # it did not issue the reasoning state that the installation holds
        epay.merchant, epay.key = secrets["epay_merchant"], secrets["epay_key"]
        stripe.key, stripe.webhook_secret = secrets["stripe_key"], secrets["stripe_webhook_secret"]
        gateway.run("provider", "set", "north", "--base-url", vendor.url(MESSAGES))
        gateway.run("provider", "set", "south", "--base-url", vendor.url(CHAT))
        gateway.run("payment", "set", "epay", "--url", epay.url + "/shop")
        gateway.run("payment", "set", "stripe", "--api-base", stripe.url)
        gateway.run("alert", "set", webhook.url)
        gateway.start()
        try:
            yield Served(gateway, vendor, epay, stripe, secrets)
        finally:
            gateway.kill()
