"""What the rest of the gateway may assume of either database."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import peewee
import pytest

from gateway import store
from gateway.store import connections, options, throttle
from models import Setting, User
from tests.support import CHAT, ROOT, Gateway, Turn, events, wait_until
from tests.support.traffic import more, steady


def test_writes_from_many_connections_run_one_at_a_time(site):
    site.open()

    def read_then_write(_):
        store.write(lambda: options.put("count", options.get("count", 0) + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read_then_write, range(90)))
    assert options.get("count") == 90


def test_a_job_that_raises_changes_nothing_and_a_nested_one_undoes_only_itself(site):
    site.open()

    def twice():
        Setting.create(name="inner", value="1")
        Setting.create(name="inner", value="2")

    def outer():
        options.put("outer", 1)
        with pytest.raises(peewee.IntegrityError):
            store.write(twice)

    with pytest.raises(peewee.IntegrityError):
        store.write(twice)
    store.write(outer)
    assert (options.get("outer"), options.get("inner")) == (1, None)


def test_marks_in_literals_and_values_are_not_placeholders(site):
    site.open()
    assert store.rows("SELECT 'why?', '100%', 7 % 4, CAST(? AS TEXT)", ("%s ?",)) == [("why?", "100%", 3, "%s ?")]
    assert store.rows("SELECT '%s'") == [("%s",)]


def test_sums_are_exact_integers_and_text_sorts_by_code_point(site):
    site.open()
    for name in "bBa_":
        store.write(
            lambda name=name: User.create(name=name, folded=f"{ord(name)}", balance=2**60 + 1, login_epoch=2**40)
        )
    ((total,),) = store.rows("SELECT SUM(balance) FROM users")
    assert (type(total), total) == (int, 2**62 + 4)
    assert store.rows("SELECT name FROM users ORDER BY name") == [("B",), ("_",), ("a",), ("b",)]


def test_text_with_a_nul_can_be_stored_and_found(site):
    site.open()
    options.put("a\0b", 1)
    assert (options.get("a\0b"), options.get("a")) == (1, None)


def test_a_throttle_counts_tries_until_it_is_cleared(site):
    site.open()
    assert [throttle.take("login", 2, 60) > 0 for _ in range(3)] == [False, False, True]
    throttle.clear("login")
    assert throttle.take("login", 2, 60) == 0


def test_streams_and_reads_go_on_while_a_write_waits_for_the_lock(start_gateway, vendor):
    route, go_on = start_gateway(GATEWAY_WORKERS="1").route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("one", go_on, "two", threading.Event()))
    stream = events(reply := route.post(CHAT, stream=True))
    with ThreadPoolExecutor(1) as pool:
        with route.gateway.write_lock():
            waiting = pool.submit(route.post, CHAT)
            go_on.set()
            assert any("two" in str(event.data) for event in stream)
            assert post_with_wrong_key(route) == 401
            assert not waiting.done()
        assert waiting.result().status_code == 200
    reply.close()


def post_with_wrong_key(route):
    return route.post(CHAT, headers={"Authorization": "Bearer wrong"}).status_code


def test_simultaneous_first_commands_share_one_schema_and_one_secret(site):
    command = [sys.executable, "-m", "gateway", "provider", "add", "--base-url", site.url, "--key", "vendor-key-012345"]
    running = [subprocess.Popen([*command, f"p{n}"], cwd=ROOT, env=site.env, stderr=subprocess.PIPE) for n in range(3)]
    said = [process.communicate(timeout=90)[1] for process in running]
    assert [process.returncode for process in running] == [0] * 3, said
    assert len(site.json("provider", "list")) == 3
    site.run("doctor", "--offline")  # decrypts every key


def test_the_log_of_a_busy_sqlite_is_cut_back(start_gateway, vendor):
    busy = start_gateway(GATEWAY_DATABASE_URL="")
    wal = busy.data_dir / "gateway.db-wal"
    with steady(busy.route(vendor, CHAT), clients=2) as statuses:
        with busy.connect() as reader, busy.connect() as writer:
            reader.executescript("BEGIN; SELECT * FROM users")  # as a long backup does
            writer.execute("INSERT INTO memos VALUES ('big', zeroblob(?), 1e12)", (connections.WAL_BYTES + 2**20,))
            assert wal.stat().st_size > connections.WAL_BYTES
            more(statuses)
        wait_until(lambda: wal.stat().st_size <= connections.WAL_BYTES)
    assert set(statuses) == {200}


def test_a_log_that_no_commit_ever_checkpoints_is_emptied(tmp_path):
    site = Gateway(tmp_path, GATEWAY_DATABASE_URL="")
    site.open()
    store.execute("PRAGMA wal_autocheckpoint = 0")  # as on the event loop
    options.put("big", "x" * connections.WAL_BYTES)
    connections.trim_wal(site.data_dir)
    assert (site.data_dir / "gateway.db-wal").stat().st_size == 0
    assert len(options.get("big")) == connections.WAL_BYTES
