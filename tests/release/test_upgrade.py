"""The release's own code serves its installation, and is replaced by this code while customers go on calling."""

import contextlib
import signal
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support import CHAT, FORMATS, ROOT, Gateway, Pause, Turn, post, wait_until

from . import DATA, installation, read_json

pytestmark = pytest.mark.heavy
SECRETS = read_json("secrets.json")
USER, MODEL, PRICE = "李雷", "author-2", Decimal("0.00048")  # (100 tokens at $3 and 20 at $15) * 0.8
KEY, CLIENTS = SECRETS["keys"][USER], 8


@pytest.fixture
def release(tmp_path):
    with tarfile.open(DATA / "code.tar.xz") as files:
        files.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def command(gateway, *arguments):
    """A command of whichever code the gateway's link leads to."""
    line = [sys.executable, "-m", "gateway", *map(str, arguments)]
    done = subprocess.run(line, cwd=gateway.code, env=gateway.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def link(gateway, code):
    (draft := gateway.folder / "next").symlink_to(code)
    gateway.code = draft.replace(gateway.folder / "current")


@contextlib.contextmanager
def load(gateway):
    """Gives a growing list of the ids of the requests that were answered. Any other outcome fails the test."""
    answered, done = [], threading.Event()

    def client(number):
        while not done.is_set():
            reply = post(FORMATS[number % 4], gateway.url, KEY, MODEL, stream=number >= 4)
            assert reply.ok and "Hello." in reply.text and '"error":{' not in reply.text, reply.text
            answered.append(reply.headers["X-Request-Id"])

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        try:
            yield answered
        finally:
            done.set()
            for each in clients:
                each.result()


def wait_for_more(answered):
    wanted = len(answered) + 50
    wait_until(lambda: len(answered) >= wanted, 120)


def entries(gateway):
    return gateway.sql("SELECT reference, user_id, amount FROM credit_transactions ORDER BY id")


def charged(ledger):
    return sorted((reference.removeprefix("request:"), Decimal(-amount) / 10**9) for reference, _, amount in ledger)


def migrations(gateway):
    return gateway.sql("SELECT COUNT(*) FROM schema_migration")[0][0]


def test_an_upgrade_under_load_loses_no_request_and_its_backups_restore(tmp_path, release):
    gateway, finish = installation.open_folder(tmp_path / "served"), threading.Event()
    gateway.settings |= {"GATEWAY_WORKERS": "2", "GATEWAY_HOLD_SECONDS": "60"}
    gateway.run = lambda *arguments: command(gateway, *arguments)
    link(gateway, release)
    gateway.run("credit", "add", USER, "100")
    first, released = entries(gateway), migrations(gateway)

    with installation.serving(gateway, SECRETS) as served:
        served.vendor.reply(Turn("Begun, ", finish, "and ended."))
        served.vendor.always(Turn("Hello.", Pause(0.05)))
        spanning = post(CHAT, gateway.url, KEY, MODEL, stream=True)
        with load(gateway) as answered:
            wait_for_more(answered)
            assert migrations(gateway) == released
            old_workers, before_upgrade = gateway.workers(), list(answered)

            link(gateway, ROOT)
            gateway.run("ledger", "verify")  # the first new command migrates, under the old workers
            assert migrations(gateway) > released
            wait_for_more(answered)
            gateway.process.send_signal(signal.SIGHUP)
            wait_until(lambda: served.call("GET", "/admin/plans").ok, 120)  # a route that the release lacks
            wait_for_more(answered)
            finish.set()
            assert "and ended." in spanning.text and "[DONE]" in spanning.text
            wait_until(lambda: not old_workers & gateway.workers(), 120)

            before_backup = list(answered)
            gateway.run("backup", tmp_path / "backup.db")
            wait_for_more(answered)
        last = entries(gateway)
        assert last[: len(first)] == first
        assert charged(last[len(first) :]) == sorted(
            (id, PRICE) for id in [*answered, spanning.headers["X-Request-Id"]]
        )
        assert served.call("GET", f"/admin/users/{USER}").json()["held"] == "0"
        assert served.call("GET", "/admin/ledger/verify").json()["ok"]
        assert "Traceback" not in gateway.log()

    def assert_restored(restored, answered_before):
        """It has the ledger as it was at one moment, and serves with the stored keys."""
        kept = entries(restored)
        assert kept == last[: len(kept)]
        assert set(answered_before) <= dict(charged(kept)).keys()
        with installation.serving(restored, SECRETS) as again:
            assert post(CHAT, restored.url, KEY, MODEL).ok
            assert again.vendor.last.key in SECRETS["upstream_keys"]["north"]
            assert again.call("GET", "/admin/ledger/verify").json()["ok"]

    moved = Gateway(tmp_path / "moved", **installation.SETTINGS)
    moved.run("restore", tmp_path / "backup.db")
    assert_restored(moved, before_backup)

    [automatic] = (gateway.data_dir / "backups").glob("before-0*")
    link(gateway, release)
    gateway.run("restore", automatic, "--force")
    assert migrations(gateway) == released
    assert_restored(gateway, before_upgrade)
