"""A backup never takes the room that the database needs."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway.store import disk_space, schema

MB = 2**20


@pytest.fixture
def folder(site, tmp_path):
    """Three old backups of 40 MB each."""
    site.run("user", "add", "ann")
    (folder := tmp_path / "backups").mkdir()
    for year in (2020, 2021, 2022):
        with (folder / f"gateway-{year}0101-000000.db").open("wb") as file:
            file.truncate(40 * MB)
    return folder


@pytest.fixture
def leave_free(monkeypatch, folder):
    """Makes the disk have this much beyond its reserve, and more as the old backups go."""

    def leave(size):
        def usage(_):
            deleted = 3 - len(list(folder.glob("gateway-202[012]*")))
            return SimpleNamespace(total=2**40, free=disk_space.RESERVE_BYTES + size + deleted * 40 * MB)

        monkeypatch.setattr(shutil, "disk_usage", usage)

    return leave


def years(folder):
    return sorted(name[8:12] for name in os.listdir(folder))


def test_without_room_no_backup_is_begun(site, folder, leave_free):
    leave_free(1000)
    for target in (folder, "-"):
        assert "too little free space" in site.refusal("backup", target)
    assert years(folder) == ["2020", "2021", "2022"]


def test_rotation_deletes_the_oldest_early_to_make_room(site, folder, leave_free):
    leave_free(-MB)
    made = site.invoke("backup", folder, "--keep", "14")
    assert "gateway-20200101-000000.db was deleted early" in made.stderr
    assert years(folder) == ["2021", "2022", Path(made.stdout.strip()).name[8:12]]


def test_rotation_deletes_nothing_if_only_losing_the_newest_would_make_room(site, folder, leave_free):
    leave_free(-90 * MB)
    assert "too little free space" in site.refusal("backup", folder, "--keep", "14")
    assert years(folder) == ["2020", "2021", "2022"]


def test_a_migration_waits_for_room_for_its_backup(site, leave_free, monkeypatch):
    leave_free(0)
    monkeypatch.setattr(schema, "status", lambda _: (["0001_initial"], ["9999_next"]))
    assert "too little free space" in site.refusal("user", "list")
    assert not os.listdir(site.data_dir / "backups")


def test_what_a_killed_backup_left_is_removed(site, folder):
    (left := folder / ".copy-killed").mkdir()
    for file in (left / "copy.db", folder / ".gateway-20230101-000000.db.draft"):
        file.touch()
        os.utime(file, (0, 0))
    site.run("backup", folder)
    assert not list(folder.glob(".*"))


def test_a_backup_dated_in_the_future_does_not_displace_the_new_one(site, folder):
    (folder / "gateway-29990101-000000.db").touch()
    newest = Path(site.run("backup", folder, "--keep", "1"))
    assert list(folder.iterdir()) == [newest]
