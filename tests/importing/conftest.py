import pytest

from tests.support import Gateway

from . import sites


@pytest.fixture
def cli(tmp_path):
    """A gateway of the test's own, for commands alone."""
    return Gateway(tmp_path / "gateway")


@pytest.fixture
def carry(cli, tmp_path):
    """Writes a site as `sites.write` does, imports it, and gives the report."""

    def run(*arguments, program="new-api", **site):
        return cli.json("import", program, sites.write(tmp_path / "site.db", program, **site), *arguments)

    return run
