import shutil

import pytest

from tests.support import Gateway

from . import sites


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Copying it is quicker than running the migrations for each test."""
    gateway = Gateway(tmp_path_factory.mktemp("empty"), GATEWAY_DATABASE_URL="")
    gateway.open()
    gateway.sql("VACUUM INTO ?", str(gateway.folder / "gateway.db"))
    shutil.copytree(gateway.data_dir, copy := gateway.folder / "copy", ignore=shutil.ignore_patterns("gateway.db*"))
    shutil.move(gateway.folder / "gateway.db", copy)
    return copy


@pytest.fixture
def cli(tmp_path, empty_database):
    """A gateway of the test's own, for commands alone."""
    if Gateway.database == "sqlite":
        shutil.copytree(empty_database, tmp_path / "gateway/data")
    return Gateway(tmp_path / "gateway")


@pytest.fixture
def carry(cli, tmp_path):
    """Writes a site as `sites.write` does, imports it, and gives the report."""

    def run(*arguments, program="new-api", **site):
        return cli.json("import", program, sites.write(tmp_path / "site.db", program, **site), *arguments)

    return run
