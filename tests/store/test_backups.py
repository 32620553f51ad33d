import gzip
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import CHAT, Gateway, Turn, cost
from tests.support.traffic import more, steady


@pytest.fixture
def backup(site):
    site.run("user", "add", "ann", "--credit", "12.5")
    return Path(site.run("backup", site.folder / "a backup.db"))


def names(gateway):
    return [user["name"] for user in gateway.json("user", "list")]


def test_a_backup_taken_under_load_restores_verifies_and_serves(start_gateway, vendor, elsewhere, request):
    busy = start_gateway()
    route = busy.route(vendor, CHAT)
    with steady(route) as statuses:
        before = len(statuses)
        backup = busy.run("backup")
        more(statuses)
    assert set(statuses) == {200}
    assert "running" in busy.refusal("restore", backup, "--force")

    assert "verified" in elsewhere.run("restore", backup)
    elsewhere.run("ledger", "verify")
    moved = replace(route, gateway=elsewhere)
    ((charges, logged),) = elsewhere.sql(
        "SELECT COUNT(*), (SELECT COUNT(*) FROM request_log) FROM credit_transactions WHERE kind = 'usage'"
    )
    assert before <= charges == logged < len(statuses)
    assert (moved.balance(), moved.held()) == (100 - charges * cost(Turn().usage), 0)
    request.addfinalizer(elsewhere.kill)
    elsewhere.start()
    assert moved.post(CHAT).status_code == 200
    assert vendor.last.key == "vendor-key-0123456789"
    assert moved.balance() == 100 - (charges + 1) * cost(Turn().usage)


def test_a_backup_is_private_and_small_and_any_sqlite_tool_reads_it_unzipped(backup, tmp_path):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "plain.db").write_bytes(gzip.decompress(backup.read_bytes())) > 5 * backup.stat().st_size
    with closing(sqlite3.connect(tmp_path / "plain.db")) as connection:
        assert connection.execute("SELECT name FROM users").fetchall() == [("ann",)]
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_it_says_whether_the_secret_is_inside(site, elsewhere, vendor):
    site.route(vendor, CHAT)
    secret = (site.data_dir / "secret").read_bytes().strip()
    assert "The secret is inside" in site.invoke("backup").stderr
    bare = site.invoke("backup", "--without-secret", "-")
    assert "NOT inside" in bare.stderr
    plain = gzip.decompress(bare.stdout_bytes)
    assert secret not in plain and secret.hex().encode() not in plain
    assert "will not start yet" in elsewhere.invoke("restore", "-", input=bare.stdout_bytes).stderr
    shutil.copy(site.data_dir / "secret", elsewhere.data_dir)
    elsewhere.run("doctor", "--offline")


def test_a_secret_from_the_environment_stays_out(tmp_path, elsewhere):
    made = Gateway(tmp_path, GATEWAY_SECRET_KEY="kept-in-a-password-manager").invoke("backup")
    assert "NOT inside. Keep GATEWAY_SECRET_KEY" in made.stderr
    elsewhere.run("restore", made.stdout.strip())
    assert not (elsewhere.data_dir / "secret").exists()


def test_data_is_replaced_only_by_force_and_is_then_kept_with_its_secret(backup, elsewhere, tmp_path):
    elsewhere.run("user", "add", "bob")
    secret = (elsewhere.data_dir / "secret").read_text()
    assert "--force" in elsewhere.refusal("restore", backup)
    assert (names(elsewhere), (elsewhere.data_dir / "secret").read_text()) == (["bob"], secret)
    elsewhere.run("restore", backup, "--force")
    elsewhere.run("user", "add", "cat", "--credit", "1")  # ids go on after the restored ones
    assert names(elsewhere) == ["ann", "cat"]
    assert [path.read_text() for path in elsewhere.data_dir.glob("backups/*.secret")] == [secret]
    earlier = Gateway(tmp_path / "earlier")
    earlier.run("restore", *elsewhere.data_dir.glob("backups/before-restore-*.db"))
    assert names(earlier) == ["bob"]


def test_restores_in_quick_succession_each_keep_what_they_replace(backup, elsewhere):
    for _ in range(4):
        elsewhere.run("restore", backup, "--force")
    assert len(list(elsewhere.data_dir.glob("backups/before-restore-*.db"))) == 3


def test_a_payment_processor_alone_is_data(backup, elsewhere):
    merchant = "--url", "https://pay.example", "--merchant", "1", "--key", "merchant-key", "--rate", "7"
    elsewhere.run("payment", "set", "epay", *merchant)
    assert "--force" in elsewhere.refusal("restore", backup)


def test_a_secret_in_the_environment_that_hides_the_restored_one_is_pointed_out(backup, elsewhere):
    elsewhere.settings["GATEWAY_SECRET_KEY"] = "made-up-for-the-new-machine"
    assert "Unset it" in elsewhere.invoke("restore", backup).stderr
    assert "is not this database's secret" in elsewhere.invoke("backup").stderr
    del elsewhere.settings["GATEWAY_SECRET_KEY"]
    elsewhere.run("doctor", "--offline")


def test_the_ledger_is_append_only_again_after_a_restore(backup, elsewhere):
    elsewhere.run("user", "add", "bob", "--credit", "1")
    elsewhere.run("restore", backup, "--force")
    with pytest.raises(Exception, match="append-only"):
        elsewhere.sql("DELETE FROM credit_transactions")


def test_a_gateway_that_was_only_started_is_not_data(backup, elsewhere):
    elsewhere.run("deploy", "check")
    assert names(elsewhere) == ["owner"]
    elsewhere.run("restore", backup)
    assert names(elsewhere) == ["ann"]
    assert not (elsewhere.data_dir / "first-start.txt").exists()
    elsewhere.run("doctor", "--offline")


def test_a_backup_with_any_byte_changed_or_cut_off_is_refused(backup, elsewhere):
    packed = backup.read_bytes()
    whole, rng = gzip.decompress(packed), random.Random(6)
    places = [
        0,
        68,
        whole.index(b"ann"),
        *(len(whole) - back for back in (1, 10, 100, 215)),
        *rng.sample(range(len(whole)), 8),
    ]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    cut = [whole[:size] for size in (0, 50, 4096, whole.rindex(b"\ngateway backup"), len(whole) - 1)]
    changed += [packed[:at] + bytes([packed[at] ^ 1]) + packed[at + 1 :] for at in (0, 68, len(packed) - 6)]
    cut += [packed[:size] for size in (2, 50, len(packed) - 1)]
    elsewhere.run("user", "add", "bob")
    for damaged in (*changed, *cut, b"not a database" * 100):
        refused = elsewhere.refusal("restore", "-", "--force", input=damaged)
        assert "damaged" in refused or "no gateway's data" in refused
    assert names(elsewhere) == ["bob"]
    assert not list(elsewhere.data_dir.glob(".copy*"))


def test_books_that_do_not_balance_are_reported_and_restored_only_on_request(site, backup, elsewhere):
    site.sql("UPDATE users SET balance = balance + 1")
    assert "do not balance for ann" in site.refusal("backup", backup)
    assert "--unbalanced" in elsewhere.refusal("restore", backup)
    elsewhere.run("restore", backup, "--unbalanced")
    assert names(elsewhere) == ["ann"]


def test_a_damaged_database_is_named_and_can_be_replaced(backup, tmp_path):
    broken = Gateway(tmp_path / "broken", GATEWAY_DATABASE_URL="")
    broken.data_dir.mkdir()
    (broken.data_dir / "gateway.db").write_bytes(b"rubbish!" * 1000)
    assert "gateway restore FILE --force" in broken.refusal("user", "list")
    assert "--force" in broken.refusal("restore", backup)
    broken.run("restore", backup, "--force")
    assert names(broken) == ["ann"]


def test_a_bare_database_is_restored_with_the_writes_still_in_its_log(tmp_path, elsewhere):
    old = Gateway(tmp_path / "old", GATEWAY_DATABASE_URL="")
    old.run("user", "add", "ann")
    shutil.copytree(old.data_dir, tmp_path / "disk")  # as a crash leaves it
    assert (tmp_path / "disk/gateway.db-wal").stat().st_size
    elsewhere.run("restore", tmp_path / "disk/gateway.db")
    assert names(elsewhere) == ["ann"]


def test_an_empty_database_displaces_no_backup(backup, elsewhere):
    whole, dated = backup.read_bytes(), shutil.copy(backup, backup.with_name("gateway-20200101-000000.db"))
    assert "database is empty" in elsewhere.refusal("backup", backup)
    elsewhere.run("backup", backup.parent, "--keep", "1")
    assert backup.read_bytes() == dated.read_bytes() == whole


def test_only_the_oldest_dated_backups_are_deleted(site, tmp_path):
    site.run("user", "add", "ann")
    folder = tmp_path / "backups"
    folder.mkdir()
    for name in ("gateway-20200101-000000.db", "gateway-20210101-000000.db", "gateway-mine.db"):
        (folder / name).touch()
    newest = Path(site.run("backup", f"{folder}/ ", "--keep", "2")).name
    assert sorted(os.listdir(folder)) == ["gateway-20210101-000000.db", newest, "gateway-mine.db"]


def test_a_wrong_path_is_named_and_nothing_is_overwritten(site, tmp_path):
    assert "live database" in site.refusal("backup", site.data_dir / "gateway.db")
    assert "is not a backup" in site.refusal("backup", site.data_dir / "secret")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE notes (text)")
    assert "is not a backup" in site.refusal("backup", tmp_path / "other.db")
    assert "no folder" in site.refusal("backup", tmp_path / "absent/backup.db")
    assert "No such file" in site.refusal("restore", tmp_path / "absent.db")
    assert "Is a directory" in site.refusal("restore", tmp_path)
