import time

import pytest

from tests.support import Gateway


@pytest.fixture
def cli(tmp_path):
    """A gateway of the test's own with no server. Its store is open in this process."""
    gateway = Gateway(tmp_path)
    gateway.open()
    return gateway


@pytest.fixture(scope="package")
def twin(shared_gateway, tmp_path_factory):
    """A second server on the shared gateway's database, so that a test can be sure of reaching two processes."""
    second = Gateway(tmp_path_factory.mktemp("twin"), GATEWAY_DATA_DIR=shared_gateway.data_dir, GATEWAY_WORKERS=1)
    yield second.start()
    second.kill()


class Clock:
    now = 1_801_439_970.0  # 2027-01-31T23:59:30Z


@pytest.fixture
def clock(monkeypatch):
    """This process's time of day, which stands still until the test moves it."""
    stopped = Clock()
    monkeypatch.setattr(time, "time", lambda: stopped.now)
    return stopped
