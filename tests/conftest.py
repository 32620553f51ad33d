"""Fixtures for all tests. tests/support explains the tools behind them."""

import gc
import os
import shutil

import pytest
from hypothesis import settings

from gateway import store
from models import Mapping, Provider

pytest.register_assert_rewrite("tests.support")

from tests.support import ROOT, Gateway, Vendor  # noqa: E402

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("repeatable")

# A developer's proxy must not come between the tests and their own servers.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost," + os.environ.get("no_proxy", "")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgresql"], default="sqlite", help="what gateways store in")


def pytest_configure(config):
    Gateway.database = config.getoption("database")
    config.addinivalue_line("markers", "heavy: slow, or runs a large program; `./run test -m heavy` runs these")


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded traffic and catalog data, which lies beside the clone."""
    folder = ROOT.parent / "shared"
    if not (folder / "recordings").is_dir():
        pytest.skip("../shared, with the recordings and the catalog, is absent")
    return folder


@pytest.fixture
def new_vendor():
    """Makes scripted vendors. The test fails if one of them is left with a refusal."""
    vendors = []

    def make():
        vendors.append(Vendor())
        return vendors[-1]

    yield make
    for vendor in vendors:
        vendor.close()
    assert not [refusal for vendor in vendors for refusal in vendor.refusals]


@pytest.fixture
def vendor(new_vendor):
    return new_vendor()


@pytest.fixture(scope="session")
def shared_gateway(tmp_path_factory):
    running = Gateway(tmp_path_factory.mktemp("gateway")).start()
    gc.freeze()  # or each full collection searches the three SDKs again
    yield running
    running.kill()


@pytest.fixture(scope="module")
def gateway(shared_gateway):
    """Loses its providers and models after each file, since every change rebuilds a routing table of all of them."""
    yield shared_gateway
    _remove_routes(shared_gateway)


@pytest.fixture
def empty_gateway(gateway):
    """The shared gateway with no provider or model, for a test in which a model's name matters."""
    _remove_routes(gateway)
    return gateway


def _remove_routes(gateway):
    gateway.open()
    store.configure(lambda: [table.delete().execute() for table in (Mapping, Provider)])


@pytest.fixture
def start_gateway(tmp_path_factory):
    """Starts private gateways; keywords are GATEWAY_* settings."""
    gateways = []

    def start(**settings):
        gateways.append(Gateway(tmp_path_factory.mktemp("gateway"), **settings))
        return gateways[-1].start()

    yield start
    for running in gateways:
        running.kill()


@pytest.fixture
def new_page():
    """Opens pages, each with cookies of its own. The test fails if a script or the content policy complains."""
    from playwright.sync_api import expect, sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    complaints = []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)

        def open_page(**options):
            page = browser.new_context(**options).new_page()
            page.on("pageerror", lambda error: complaints.append(error.message))
            page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
            return page

        yield open_page
        browser.close()
    assert not complaints
