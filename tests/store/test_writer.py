"""Where a gevent worker runs its SQLite writes, and which of them wait for the disk."""

import json
import subprocess
import sys

from tests.support import ROOT, Gateway

WORKER = """
from gevent import monkey; monkey.patch_all()
import json
from gateway import settings, store
from gateway.store import connections

def job():
    return connections.on_loop(), {1: "normal", 2: "full"}[store.rows("PRAGMA synchronous")[0][0]]

store.open_store(settings.load())
print(json.dumps([store.write(job, **how) for how in [{"durable": False}, {"alone": True}, {}] * 2]))
"""


def test_a_durable_write_always_reaches_the_disk_and_stays_off_the_loop_unless_alone(tmp_path):
    site = Gateway(tmp_path, GATEWAY_DATABASE_URL="")
    printed = subprocess.check_output([sys.executable, "-c", WORKER], cwd=ROOT, env=site.env)
    assert json.loads(printed) == [[True, "normal"], [True, "full"], [False, "full"]] * 2
