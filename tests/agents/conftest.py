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
def connect(programs, empty_gateway, vendor, tmp_path):
    """Gives an agent set up by `gateway connect`, and its route."""

    def connect(name, format, model="house-model"):
        options = ["--context-window", "200000", "--output-limit", "32000", "--search-price", "0.01"]
        route = empty_gateway.route(vendor, format, name=model, model=options)
        settings = empty_gateway.json("connect", name, "--model", model, "--key", route.key)
        return Agent(programs, tmp_path, name, settings), route

    return connect
