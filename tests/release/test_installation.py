"""An installation made by the release loses nothing in an upgrade, whether its folder is opened or its backup restored.

data/expected.json holds what the release's commands printed for it, by command line. Later releases may add fields.
"""

import contextlib
import html
import re
from decimal import Decimal

import pytest
import requests
import responses
from itsdangerous import TimestampSigner

from gateway.routing import providers
from gateway.web import create_app
from tests.support import CHAT, WEATHER, post, wait_until

from . import installation, read_json

SECRETS, COMMANDS = read_json("secrets.json"), read_json("expected.json")
ROWS, AUDIT, KEYS = COMMANDS.pop("rows"), COMMANDS.pop("audit"), SECRETS["keys"]
WAYS = [installation.open_folder, installation.restore_backup]


@pytest.fixture(scope="module", params=WAYS)
def stopped(request, tmp_path_factory):
    """Never served, so it stays as the release left it. Tests only read it."""
    return request.param(tmp_path_factory.mktemp("stopped"))


@pytest.fixture(scope="module", params=WAYS)
def served(request, tmp_path_factory):
    """Tests change this one, so `first_replies` is what the admin API said of it before any of them."""
    with installation.serving(request.param(tmp_path_factory.mktemp("served")), SECRETS) as running:
        running.first_replies = {path: running.call("GET", path).json() for path in expected_replies()}
        yield running


def expected_replies():
    """The admin API gives the same records as the commands."""
    replies = {"/admin/ledger/verify": COMMANDS["ledger verify"]}
    for path, command in {"users": "user", "keys": "key", "ledger": "ledger", "models": "model"}.items():
        replies[f"/admin/{path}"] = {"data": COMMANDS[f"{command} list"]}
    for row in COMMANDS["log list"]:
        replies[f"/admin/requests/{row['id']}"] = COMMANDS[f"log show {row['id']}"]
    for row in COMMANDS["usage --by user --by key --by model --by day"]:
        replies.setdefault(f"/admin/usage?by=user,key,model,day&user={row['user']}", {"data": []})["data"].append(row)
    return replies


def differences(expected, actual, where):
    """Each value that was lost or changed. A new field is no difference, but a new row is."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            yield from differences(value, actual.get(name, "(gone)"), f"{where}.{name}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for at, value in enumerate(expected):
            yield from differences(value, actual[at], f"{where}[{at}]")
    elif expected != actual:
        yield f"{where}: was {expected!r:.200}, is {actual!r:.200}"


def assert_whole(expected, actual):
    found = [line for name, value in expected.items() for line in differences(value, actual[name], name)]
    assert not found, "\n".join(found)


def balance(served, user):
    return Decimal(served.call("GET", f"/admin/users/{user}").json()["balance"])


@contextlib.contextmanager
def credited(served, user, dollars):
    before = balance(served, user)
    yield
    assert balance(served, user) - before == Decimal(dollars)
    assert served.call("GET", "/admin/ledger/verify").json()["ok"]


def test_commands_show_every_balance_entry_bill_total_order_code_and_route(stopped):
    shown = {command: stopped.json(*command.split()) for command in COMMANDS}
    for command in ("price list", "price list --user 李雷"):
        # The release charged for the names that a pattern or a prefix rule serves, but did not list them.
        released = len(COMMANDS[command])
        assert [row["model"] for row in shown[command][released:]] == ["south-*", "author-*"]
        del shown[command][released:]
    assert_whole(COMMANDS, shown)


def test_every_table_keeps_its_rows(stopped):
    stopped.open()
    kept = ROWS.keys() - {"holds", "schema_migration"}  # a restore drops holds
    assert not [table for table in kept if stopped.sql(f"SELECT COUNT(*) FROM {table}")[0][0] < ROWS[table]]
    trail = stopped.sql("SELECT actor, action, subject, detail FROM audit_events ORDER BY id")
    assert list(map(list, trail[: len(AUDIT)])) == AUDIT


def test_the_proxy_password_and_the_alert_url_still_decrypt(stopped):
    stopped.open()
    upstreams = providers.load_upstreams().values()
    assert [each.proxy for each in upstreams if each.name == "west"] == [SECRETS["proxy"]]
    with responses.RequestsMock() as mock:  # no socket is opened
        mock.post(SECRETS["alert_url"])
        stopped.run("alert", "test")
        assert mock.calls[0].request.url == SECRETS["alert_url"]


def test_a_console_login_goes_on_and_one_that_ended_stays_ended(stopped, monkeypatch):
    monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: SECRETS["signed_in_at"] + 60)
    app = create_app(stopped.open(), timed_jobs=False)

    def status(login, path):
        browser = app.test_client()
        browser.set_cookie("gateway_login", SECRETS["cookies"][login], path="/console")
        return browser.get(path).status_code

    assert [status(login, "/console/account") for login in ("owner", "ada", "gone")] == [200, 200, 303]
    assert [status(login, "/console/admin/users") for login in ("owner", "ada")] == [200, 403]


def test_the_admin_token_reads_every_balance_entry_bill_and_total(served):
    assert_whole(expected_replies(), served.first_replies)


def test_each_customer_key_is_accepted_or_refused_as_before(served):
    replies = {name: served.call("GET", "/v1/account", key=key) for name, key in KEYS.items()}
    assert {name: reply.json().get("user") or reply.status_code for name, reply in replies.items()} == {
        **{name: name for name in ("owner", "ada", "李雷", "cy", "stalled")},
        "limited": "ada",
        "revoked": 401,
        "disabled": 401,
        "expired": 401,
        "dee": 403,
    }
    assert post(CHAT, served.gateway.url, KEYS["limited"], "writer").status_code == 403


def test_a_request_carries_the_stored_key_and_header_and_is_charged_the_group_price(served):
    with credited(served, "李雷", "-0.00048"):  # (100 tokens at $3 and 20 at $15) * 0.8
        assert post(CHAT, served.gateway.url, KEYS["李雷"], "author-2").ok
    assert served.vendor.last.key in SECRETS["upstream_keys"]["north"]
    assert served.vendor.last.headers["X-Team"] == SECRETS["header"]


@pytest.mark.parametrize("provider", ["north", "south"])
def test_the_vendor_receives_every_key_of_a_pool(served, provider):
    before = len(served.vendor.requests)
    assert served.call("POST", f"/admin/providers/{provider}/test").ok
    assert sorted(request.key for request in served.vendor.requests[before:]) == SECRETS["upstream_keys"][provider]


def test_a_conversation_gets_back_its_stored_reasoning(served):
    call = {"id": SECRETS["call_id"], "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    body = {
        "reasoning_effort": "low",
        "tools": [{"type": "function", "function": WEATHER._asdict()}],
        "messages": [
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "-3"},
        ],
    }
    assert post(CHAT, served.gateway.url, KEYS["ada"], "writer", body).ok
    assert served.vendor.last.json["messages"][1]["content"][0]["signature"] == SECRETS["signature"]


def test_the_hold_of_a_crashed_request_is_released_without_a_charge(served):
    wait_until(lambda: served.call("GET", "/admin/users/stalled").json()["held"] == "0")
    assert balance(served, "stalled") == 5


def test_an_open_epay_order_can_be_paid_and_a_paid_one_is_not_credited_again(served):
    def notify(notice):
        served.epay.records[notice["out_trade_no"]] = {**notice, "code": 1, "status": 1}
        assert requests.get(served.gateway.url + "/pay/epay/notify", notice, timeout=60).text == "success"

    with credited(served, "李雷", 7):
        notify(SECRETS["open_notice"])
    with credited(served, "ada", 0):
        notify(SECRETS["paid_notice"])


def test_a_pending_stripe_order_can_be_paid(served):
    stripe, session = served.stripe, SECRETS["pending_session"] | {"payment_status": "paid"}
    with credited(served, "李雷", 40):
        stripe.sessions[session["id"]] = session
        event = stripe.event("checkout.session.async_payment_succeeded", session)
        assert stripe.send(served.gateway.url + "/pay/stripe/webhook", event).ok
    assert served.gateway.run("order", "add", "cy", "5", "--via", "stripe").startswith(stripe.url)  # needs the key


def test_only_the_unused_code_redeems(served):
    with credited(served, "dee", 0):
        for name in ("used", "revoked"):
            served.gateway.refusal("code", "redeem", "dee", SECRETS["codes"][name])
    with credited(served, "cy", 4):
        served.gateway.run("code", "redeem", "cy", SECRETS["codes"]["unused"])


def account_page_after(served, page, action, **fields):
    """Submits one of the console's forms in a new browser, and returns the account page that it then gets."""
    console, browser = served.gateway.url + "/console", requests.Session()
    token = re.search(r'name="csrf_token" value="([^"]+)"', browser.get(console + page, timeout=60).text)[1]
    browser.post(console + action, fields | {"csrf_token": token}, timeout=60)
    return browser.get(console + "/account", allow_redirects=False, timeout=60)


def test_every_password_signs_in(served):
    for name, password in SECRETS["passwords"].items():
        page = account_page_after(served, "", "/sign-in", name=name, password=password)
        assert page.status_code == 200 and name in html.unescape(page.text)
    assert account_page_after(served, "", "/sign-in", name="ada", password="not her password").status_code == 303


def test_the_invitation_still_admits_a_customer(served):
    fields = {"name": "newcomer", "password": "a new password", "invitation": SECRETS["codes"]["invitation"]}
    assert account_page_after(served, "/sign-up", "/sign-up", **fields).status_code == 200
    assert balance(served, "newcomer") == 1
