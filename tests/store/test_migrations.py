import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.store import connections, opening, schema
from tests.support import Gateway

ADDS_A_TABLE = """
def up(migrator, db):
    db.execute_sql("CREATE TABLE later (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users (id))")
    db.execute_sql("INSERT INTO later SELECT id, id FROM users")
"""


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Makes this process's code one migration newer."""

    def add(source):
        shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
        (tmp_path / "migrations/9000_later.py").write_text(source)
        monkeypatch.setattr(schema, "MIGRATIONS", tmp_path / "migrations")

    return add


def test_a_migration_follows_a_backup_that_older_code_can_restore(site, elsewhere, upgrade, monkeypatch):
    site.run("user", "add", "ann", "--credit", "5")
    assert not list(site.data_dir.glob("backups/*"))
    upgrade(ADDS_A_TABLE)
    assert "Migration 9000_later has not run" in site.invoke("doctor", "--offline").stdout
    site.run("user", "list")
    assert site.sql("SELECT COUNT(*) FROM later") == [(1,)]
    (backup,) = site.data_dir.glob("backups/before-9000_later-*")
    monkeypatch.undo()
    elsewhere.run("restore", backup)
    assert elsewhere.json("user", "show", "ann")["balance"] == "5"


def test_machines_that_start_at_once_migrate_once(site, upgrade):
    chosen = site.open()
    upgrade(ADDS_A_TABLE)

    def start(_):
        if connections.is_sqlite():
            opening.prepare(chosen)
        else:
            opening.migrate(chosen)  # no lock on a file reaches another machine

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(list(site.data_dir.glob("backups/*"))) == 1
    assert site.sql("SELECT COUNT(*) FROM schema_migration WHERE name = '9000_later'") == [(1,)]


def test_a_migration_that_fails_changes_nothing(site, upgrade, monkeypatch):
    site.run("user", "add", "ann")
    upgrade(ADDS_A_TABLE + '    db.execute_sql("SELECT missing FROM users")\n')
    assert "missing" in site.refusal("user", "list")
    monkeypatch.undo()
    site.open()
    assert "later" not in connections.current().get_tables()


def test_older_code_refuses_a_newer_database_and_its_backups(site, elsewhere, upgrade, monkeypatch):
    upgrade(ADDS_A_TABLE)
    backup = site.run("backup")
    monkeypatch.undo()
    for refused in (
        site.refusal("user", "list"),
        site.refusal("deploy", "check"),
        elsewhere.refusal("restore", backup),
    ):
        assert "newer gateway (migration 9000_later)" in refused


def test_an_older_backup_is_brought_up_to_date_and_new_tables_travel(site, elsewhere, upgrade, tmp_path):
    site.run("user", "add", "ann")
    backup = site.run("backup")
    upgrade(ADDS_A_TABLE)
    elsewhere.run("restore", backup)
    third = Gateway(tmp_path / "third")
    third.run("restore", elsewhere.run("backup"))
    assert third.sql("SELECT COUNT(*) FROM later") == [(1,)]
