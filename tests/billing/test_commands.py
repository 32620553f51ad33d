"""The commands for accounts and money, with input as people type it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.accounts import audit
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.pricing import price_config
from tests.support import CHAT

from .kit import Account


@pytest.mark.parametrize(
    "text",
    [
        *("1000.5", " 1000.50\r\n", "$1,000.5", "$ 1000.5", "+1000.5", "1 000.5", "1.0005e3", "\ufeff1000.5"),
        *("US$1000.5", "1000.5 USD", "usd 1000.5", "1000.5$", "1000.5美元", "＄１，０００．５", "1000。5"),
    ],
)
def test_an_amount_is_read_as_people_write_it(text):
    assert money.parse(text) == 1_000_500_000_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "negative") for text in ("-5", "-$5", "$-5", "－５")),
        *((text, "number of dollars") for text in ("NaN", "inf", "", "$", ".", "1,5", "10²", "¥10", "5 5", "9" * 999)),
        *((text, "at most 1,000,000,000") for text in (str(2**63), "1e30")),
        ("0.0000000001", "nine decimal places"),
    ],
)
def test_a_bad_amount_gets_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        money.parse(text)


@given(st.integers(0, 10**18))
def test_an_amount_survives_being_shown(nanos):
    assert money.parse(money.show(nanos)) == nanos


@given(st.lists(st.sampled_from([*"0123456789.,;:=-+e$kxd T/\n٣", "input", "output", "2026-01-01"])).map("".join))
def test_any_text_is_read_or_refused_with_a_message(text):
    readers = [
        money.parse,
        parsing.expiry,
        lambda text: parsing.count(text, ""),
        lambda text: money.parse_factor(text, ""),
    ]
    for read in (*readers, *price_config.RULES.values()):
        try:
            read(text)
        except InputError as error:
            assert str(error).endswith(".")


def test_results_go_to_standard_output_and_nothing_else_does(cli):
    assert cli.run("user", "add", "alice") == ""
    assert re.fullmatch(r"sk-gw-\w{48}\n", cli.invoke("key", "add", "alice").stdout)
    assert cli.json("user", "show", "alice").items() >= {"balance": "0", "held": "0", "unlimited": False}.items()
    assert cli.run("credit", "add", " ALICE ", "$1,000") == "1000"
    assert cli.run("credit", "remove", "alice", "0.00045", "--note", "a mistake") == "999.99955"
    assert [(row["kind"], row["note"]) for row in cli.json("ledger", "list", "alice")] == [
        ("debit", "a mistake"),
        ("credit", None),
    ]
    assert cli.json("ledger", "verify") == {"ok": True, "mismatches": []}


@pytest.mark.parametrize(
    ("name", "retyped"),
    [
        ("Zoë O'Brien; DROP TABLE users", "zoe\u0308 o'brien; drop table users"),
        ("张\u3000三", "张 三"),
        ("\ufeffteam/100%_a ", "Team/100%_A"),
        ("👩\u200d💻", "👩\u200d💻"),
        ("42", "42"),
    ],
)
def test_a_name_is_free_text(cli, name, retyped):
    cli.run("user", "add", name, "--credit", "0")
    cli.run("user", "add", "another")
    assert cli.run("credit", "add", retyped, "5") == "5"
    assert "already exists" in cli.refusal("user", "add", retyped)
    assert [row["balance"] for row in cli.json("user", "list", "--search", retyped[-4:])] == ["5"]


def test_bad_input_names_its_cause_and_changes_nothing(cli, vendor):
    key = Account(credit="5").key
    cli.run("provider", "add", "p", "--base-url", vendor.url(CHAT), "--key", "k")

    def state():
        return [cli.json(noun, "list") for noun in ("user", "key", "group", "model")], len(audit.newest(99))

    before, model = state(), ["model", "add", "m", "--provider", "p"]
    for cause, *command in (
        ("negative", "credit", "add", "alice", "-5"),
        ("negative", "code", "add", "-5"),
        ("number of dollars", "credit", "add", "alice", "NaN"),
        ("more than zero", "credit", "add", "alice", "0"),
        ("more than the balance", "credit", "remove", "alice", "6"),
        ("reference", "credit", "add", "alice", "1", "--reference", ""),
        ("no user named 'nobody'", "credit", "add", "nobody", "1"),
        ("printable", "user", "add", " "),
        ("printable", "user", "add", "two\nlines"),
        ("one or the other", "user", "add", "bob", "--credit", "1", "--unlimited"),
        ("no group named", "user", "add", "bob", "--credit", "1", "--group", "gold"),
        ("requests per minute", "user", "add", "bob", "--credit", "1", "--rpm", "1.5"),
        ("daily spend", "user", "set", "alice", "--rename", "al", "--daily-spend", "lots"),
        ("in the ledger", "user", "remove", "alice"),
        ("YYYY-MM-DD", "key", "add", "alice", "--expires", "2027-02-30"),
        ("List 1 to", "key", "set", key, "--name", "new", "--models", ",,"),
        ("no such key", "key", "remove", "9" * 30),
        ("multiplier", "group", "add", "gold", "--multiplier", "$2"),
        ("markup", "price", "markup", "-5"),
        ("percentage", "price", "markup", "1.5x"),
        ("input price cannot be negative", *model, "--input-price=-1"),
        ("Give an input price", *model, "--long-context", "200k output=5"),
        ("NAME=VALUE", *model, "--service-tiers", "priority"),
        ("grouping must be one of", "usage", "--by", "week"),
        ("ends before", "usage", "--since", "2027-01-02", "--until", "2027-01-01"),
        ("No request has that id", "log", "show", "req_0"),
    ):
        assert cause in cli.refusal(*command), command
    assert state() == before


def test_a_reference_makes_credit_safe_to_repeat(cli):
    Account("alice", "0"), Account("bob", "0")
    assert [cli.run("credit", "add", "alice", "5", "--reference", "invoice 7") for _ in range(2)] == ["5", "5"]
    for user, amount in (("alice", "6"), ("bob", "5")):
        assert "already used" in cli.refusal("credit", "add", user, amount, "--reference", "invoice 7")
    assert [(row["user"], row["reference"]) for row in cli.json("ledger", "list")] == [("alice", "manual:invoice 7")]


def test_limits_are_shown_as_set_and_changed_one_at_a_time(cli):
    cli.run("user", "add", "alice")
    options = ["--rpm", "６０", "--tpm", "1.5M", "--monthly-spend", "20 USD", "--expires", "2030/1/5"]
    key = cli.run("key", "add", "alice", *options, "--models", "a，b", "--models", "c*")
    cli.run("key", "set", "-", "--rpm", "None", "--open-requests", "1,000", input=f"\ufeff{key}\r\n")
    assert cli.json("key", "show", key)["limits"] == {
        "tokens_per_minute": 1_500_000,
        "open_requests": 1000,
        "monthly_spend": "20",
        "models": ["a", "b", "c*"],
        "expires": "2030-01-06T00:00:00Z",
    }


def test_a_key_is_stored_as_a_digest_and_revoked_for_good(cli):
    key = Account().key
    cli.run("key", "remove", key)
    assert [row["state"] for row in cli.json("key", "list", "alice")] == ["revoked"]
    assert "cannot be enabled" in cli.refusal("key", "set", key, "--enable")
    assert key not in str(cli.sql("SELECT * FROM api_keys") + cli.sql("SELECT * FROM audit_events"))


def test_only_an_account_with_no_entries_and_no_orders_can_be_removed(cli, vendor):
    Account("idle", "0"), Account("buyer", "0")
    cli.run("payment", "set", "epay", "--url", vendor.url(CHAT), "--merchant", "1", "--key", "k", "--rate", "7")
    cli.run("order", "add", "buyer", "10", "--via", "epay")
    assert "has orders" in cli.refusal("user", "remove", "buyer")
    cli.run("user", "remove", "idle")
    assert [row["user"] for row in cli.json("key", "list")] == ["buyer"]


def test_a_group_can_be_removed_once_it_is_empty(cli):
    cli.run("group", "add", "Gold", "--multiplier", "0.8")
    cli.run("user", "add", "alice", "--group", "gold")
    assert [(row["name"], row["multiplier"], row["users"]) for row in cli.json("group", "list")] == [("Gold", "0.8", 1)]
    assert "still has alice" in cli.refusal("group", "remove", "gold")
    cli.run("user", "set", "alice", "--group", "none")
    cli.run("group", "remove", "gold")
    assert cli.json("user", "show", "alice")["multiplier"] == "1"


def test_usage_is_grouped_and_filtered(cli):
    alice, bob = Account("alice"), Account("bob")
    for account, model in ((alice, "a"), (alice, "a"), (alice, "b"), (bob, "a")):
        account.request(1000, model)

    def usage(*options):
        return [
            (*list(row.values())[: list(row).index("requests")], row["cost"]) for row in cli.json("usage", *options)
        ]

    assert usage() == [("alice", "a", "0.006"), ("alice", "b", "0.003"), ("bob", "a", "0.003")]
    assert usage("--by", "Model, ") == [("a", "0.009"), ("b", "0.003")]
    assert usage("--by", "key", "--model", "a", "--user", "alice") == [(1, "0.006")]
    assert usage("--by", "user", "--key", bob.key) == [("bob", "0.003")]
    assert "0.006" in cli.run("usage")
    assert not {"searches", "plan_use", "plan_upstream_cost"} & set(cli.run("usage").split())
