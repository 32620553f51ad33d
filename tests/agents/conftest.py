import os
from pathlib import Path

import pytest

from .programs import Agent


@pytest.fixture(scope="session")
def programs():
    """Only copies installed for the tests are run, never whatever is on PATH."""
    folder = os.environ.get("GATEWAY_TEST_CLIENTS")
    if not folder:
        pytest.skip("set GATEWAY_TEST_CLIENTS to a node_modules/.bin that holds the coding agents (see .ci/run)")
    return Path(folder).absolute()


@pytest.fixture
def connect(programs, start_gateway, vendor, tmp_path):
    """Gives an agent set up by `gateway connect`, and its route. The gateway is private, as model names matter."""

    def connect(name, format, model="house-model"):
        gateway = start_gateway()
        options = ["--context-window", "200000", "--output-limit", "32000", "--search-price", "0.01"]
        route = gateway.route(vendor, format, name=model, model=options)
        settings = gateway.json("connect", name, "--model", model, "--key", route.key)
        return Agent(programs, tmp_path, name, settings), route

    return connect
