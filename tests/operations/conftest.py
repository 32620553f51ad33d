import tempfile
from pathlib import Path

import pytest

from tests.operations.programs import environment, free_ports
from tests.support import Gateway


@pytest.fixture(scope="package")
def deployed(tmp_path_factory):
    """A gateway with the four listeners of a rendered deployment, whose files are in `folder`."""
    folder, port = tmp_path_factory.mktemp("deployed"), free_ports(4)
    Gateway(folder).run("deploy", "render", folder, "--domain", "localhost", "--port", port)
    binds = {name: value for name, value in environment(folder / "deployment.env").items() if name.endswith("BIND")}
    running = Gateway(folder, **binds).start()
    running.port = port
    running.proxy, running.callbacks, running.metrics = (f"http://127.0.0.1:{port + step}" for step in (1, 2, 3))
    yield running
    running.kill()


@pytest.fixture
def open_folder():
    """Unlike tmp_path, one that another user can enter."""
    with tempfile.TemporaryDirectory(prefix="gateway-test-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
