from functools import partial

import pytest
from werkzeug.security import generate_password_hash

from tests.console.visitor import World
from tests.support import Vendor
from tests.support.processors import Epay


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    with Vendor() as vendor, Epay() as epay, pytest.MonkeyPatch.context() as patch:
        # A real hash is slow on purpose. The test in the browser uses it.
        patch.setattr(
            "werkzeug.security.generate_password_hash", partial(generate_password_hash, method="pbkdf2:sha256:1")
        )
        made = World(tmp_path_factory.mktemp("console")).populate(vendor, epay)
        made.vendor, made.epay = vendor, epay
        yield made


@pytest.fixture
def world(_world):
    """Shared by the tests of one file."""
    _world.gateway.open()
    return _world
