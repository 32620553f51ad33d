import pytest

from tests.support import Gateway


@pytest.fixture
def site(tmp_path):
    """An installation that is not running."""
    return Gateway(tmp_path / "site")


@pytest.fixture
def elsewhere(tmp_path):
    return Gateway(tmp_path / "elsewhere")
