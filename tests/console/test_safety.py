"""The walks take their routes from the URL map, so that a new route cannot escape them."""

import csv
import io
import subprocess
import sys

import pytest

from tests.console.visitor import HOSTILE, VENDOR_KEY
from tests.support import ROOT

FRONT = {"/", "/prices"}
OPEN_TO_ALL = {"", "/sign-in", "/sign-out", "/sign-up", "/setup", "/password", "/prefer", "/static/console.css"}


def _visit(visitor, method, path, token):
    if method == "GET":
        return visitor.get(path, follow=False)
    return visitor.post(path, {"csrf_token": token, "name": "changed", "amount": "1"}, follow=False)


def _private(world):
    return [route for route in world.routes() if route[1] not in FRONT | {f"/console{path}" for path in OPEN_TO_ALL}]


def test_a_stranger_is_sent_to_the_login_form_from_every_route(world):
    stranger, before = world.visitor(), world.state()
    token = stranger.token
    assert len(_private(world)) > 70
    for method, path, _ in _private(world):
        page = _visit(stranger, method, path, token)
        assert (page.status, page.headers["Location"].partition("?")[0]) == (303, "/console"), path
    assert world.state() == before


def test_a_customer_is_refused_on_every_admin_route(world):
    token, before = world.customer.token, world.state()
    for_admins = [route for route in world.routes() if route[1].startswith("/console/admin")]
    assert len(for_admins) > 50
    for method, path, _ in for_admins:
        assert _visit(world.customer, method, path, token).status == 403, path
    assert world.state() == before


def test_another_customer_finds_nothing_of_the_first_on_any_route(world):
    _, other = world.user()
    token, before = other.token, world.state()
    marks = [world.ids["request_id"], world.ids["order_id"], "%s customer", world.key[-4:] + "<"]
    query = {"user": world.name, "key_id": world.ids["key_id"], "charges": 1}
    for method, path, rule in _private(world):
        if path.startswith("/console/admin"):
            continue  # refused to every customer
        if rule.arguments - {"plan_id"}:  # a plan is on offer to everyone
            assert _visit(other, method, path, token).status == 404, path
        elif method == "GET":
            text = other.client.get(path, query_string=query).text
            assert not [mark for mark in marks if mark in text], path
    assert "No request has that id" in other.get(f"/console/requests?id={world.ids['request_id']}").problem
    assert world.state() == before


def test_no_form_works_without_the_visitors_own_token(world):
    foreign, before = world.customer.token, world.state()
    for method, path, _ in world.routes():
        for fields in ({}, {"csrf_token": foreign}) if method == "POST" else ():
            page = world.admin.post(path, fields)
            assert (page.status, "out of date" in page.text) == (400, True), path
    assert world.state() == before


def test_every_page_keeps_hostile_text_as_text_and_needs_nothing_that_the_policy_forbids(world):
    shown = 0
    for path in [*world.pages(), f"/console/admin/requests/{world.failed}", "/console/absent"]:
        page = (world.admin if "/admin" in path else world.customer).get(path)
        assert page.status == (404 if path.endswith("absent") else 200), path
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert page.headers["Cache-Control"] == "no-store"
        assert "<script>alert" not in page.html, path
        shown += HOSTILE in page.text
        for tag, given in page.tags:
            assert tag != "style" and not [name for name in given if name == "style" or name.startswith("on")], path
            if tag in ("script", "link", "img", "use"):
                assert (given.get("src") or given["href"]).startswith("/console/static/"), path
    assert shown > 25


@pytest.mark.heavy
def test_every_link_on_every_page_leads_somewhere(world):
    links = {
        (visitor, given["href"])
        for path in world.pages()
        for visitor in [world.admin if "/admin" in path else world.customer]
        for tag, given in visitor.get(path).tags
        if given.get("href", "").startswith("/") and "/prefer" not in given["href"]
    }
    for visitor, link in links:
        with visitor.client.get(link, follow_redirects=True) as reply:
            assert reply.status_code == 200, link


def test_no_page_shows_a_secret(world):
    hook, [(hashed,)] = "secret-hook", world.gateway.sql("SELECT password_hash FROM users WHERE name = 'owner'")
    for path in world.pages():
        text = (world.admin if "/admin" in path else world.customer).get(path).html
        assert not [secret for secret in (VENDOR_KEY, world.key, world.epay.key, hook, hashed) if secret in text], path


def test_a_customer_sees_neither_the_upstream_cost_nor_the_provider(world):
    path = f"/requests/{world.ids['request_id']}"
    assert "$0.001554" in world.admin.get(f"/console/admin{path}").text
    assert "0.001554" not in world.customer.get(f"/console{path}").html
    for page in ("/overview", "/requests.csv", "/top-up?charges=1"):
        assert "upstream" not in world.customer.get(f"/console{page}").html.lower()


def test_the_export_holds_no_formula(world):
    text = world.admin.client.get("/console/admin/requests.csv").text
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [(row["user"], row["model"], row["cost"]) for row in rows] == [
        (f"'{world.name}", f"'{world.model}", cost) for cost in ("0.006", "0")
    ]
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]


@pytest.mark.heavy
def test_a_junk_query_is_never_a_server_error(world):
    names = "period search page before after user key_id model provider outcome since until id client state next key"
    for path in [*world.pages(), "/console/requests.csv", "/console/prefer"]:
        visitor = world.admin if "/admin" in path else world.customer
        for junk in ("\x00%\\", "9" * 40, "999999999"):
            query = dict.fromkeys(names.split(), junk)
            for left_out in ((), ("id", "user", "since", "until", "outcome", "search")):
                given = {name: value for name, value in query.items() if name not in left_out}
                assert visitor.client.get(path, query_string=given).status_code < 500, (path, given)


def test_errors_under_the_console_are_pages_and_those_beside_it_stay_json(world):
    for path in ("/console/absent", "/console/static/absent.js", "/console/keys/99999999999999999999"):
        page = world.customer.get(path)
        assert (page.status, "There is no such page." in page.text) == (404, True)
    assert world.customer.post("/console/keys/new", {"name": "x" * 600_000}).status == 413
    assert world.customer.client.get("/consoles").is_json


def test_the_api_neither_opens_a_session_nor_imports_the_console(world):
    script = (
        "import sys; from gateway.web import create_app; app = create_app(timed_jobs=False);"
        "reply = app.test_client().get('/healthz');"
        "print(reply.status_code, 'Vary' in reply.headers, sorted({'flask_wtf', 'babel'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=world.gateway.env, capture_output=True)
    assert done.stdout == b"200 False []\n"
