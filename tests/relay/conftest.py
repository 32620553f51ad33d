import pytest

from tests.support import Gateway


@pytest.fixture(scope="session")
def hasty(tmp_path_factory):
    """One worker with short timers, so that all of a test's requests meet in one process."""
    timers = {"PING_SECONDS": 0.1, "STATUS_SECONDS": 0.3, "CLIENT_SECONDS": 1, "WORKERS": 1}
    gateway = Gateway(tmp_path_factory.mktemp("hasty"), **{f"GATEWAY_{name}": value for name, value in timers.items()})
    yield gateway.start()
    gateway.kill()
