"""Plans, through the books of a store in this process, with a clock that the test moves."""

import random
import time
from decimal import Decimal

import pytest

from gateway.accounts import keys
from gateway.base.errors import InputError
from gateway.billing import holds, ledger, money
from gateway.billing.ledger import Charge
from gateway.billing.plans import terms
from gateway.billing.pricing.prices import Prices
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Usage
from gateway.relay import settlement
from gateway.usage import request_log
from gateway.usage.request_log import Entry

HOUR, DAY = 3600, 86_400
PRICES = Prices(0, 0, 0, 0, money.parse("1000"))  # a dollar for a thousand output tokens
PRO = ("--price=20", "--days=30", "--allowance=5h=10", "--allowance=7d=25")


class Holder:
    def __init__(self, cli, credit="0", plan=PRO, grant=True):
        self.cli = cli
        self.name, self.key = cli.customer(credit)
        self.plan = f"Plan of {self.name}"
        cli.run("plan", "add", self.plan, *plan)
        if grant:
            self.id = self.sale("grant")["id"]

    def sale(self, how, *options):
        return self.cli.json("plan", how, self.name, self.plan, *options)

    def begin(self, dollars, model="m"):
        caller, request_id = keys.authenticate([self.key]), request_log.new_id() + str(random.getrandbits(40))
        who = {"user_id": caller.user_id, "key_id": caller.key_id, "unlimited": False, "has_plan": caller.has_plan}
        need = {"model": model, "prompt": 0, "asked": round(dollars * 1000), "choices": 1, "prices": PRICES}
        holds.place(holds.HoldRequest(request_id=request_id, can_lower=False, **who, **need))
        return Entry(request_id, time.time(), caller.user_id, caller.key_id, model, "ok", billed_model=model), caller

    def end(self, begun, dollars):
        entry, caller = begun
        used, cost = Usage(output=round(dollars * 1000)), round(dollars * money.NANO / 4)
        settlement.settle(entry, Charge(entry.key_id, entry.model, used, PRICES, False, cost, has_plan=caller.has_plan))

    def spend(self, dollars, model="m"):
        self.end(self.begin(dollars, model), dollars)

    def refusal(self, dollars, model="m"):
        with pytest.raises(GatewayError) as refused:
            self.begin(dollars, model)
        return refused.value

    def left(self):
        held = self.cli.json("plan", "holders", self.name)
        return [float(window["left"]) for one in reversed(held) for window in one["windows"]]

    def balance(self):
        return float(self.cli.json("user", "show", self.name)["balance"])


@pytest.fixture(autouse=True)
def _books_agree(cli, clock):
    yield
    assert ledger.verify() == []


def test_the_allowance_pays_first_and_the_balance_the_rest(cli):
    ann = Holder(cli, "5")
    ann.spend(8)
    assert (ann.left(), ann.balance()) == ([2, 17], 5)
    ann.spend(3)
    assert (ann.left(), ann.balance()) == ([0, 15], 4)
    entry = cli.json("ledger", "list", ann.name)[0]
    assert (entry["amount"], entry["allowance"], entry["bill"][0]["amount"], entry["rounding"]) == ("-1", "2", "3", "0")
    assert cli.json("user", "show", ann.name)["spent"]["total"] == "11"


def test_five_hours_run_from_first_use_and_a_week_from_the_purchase(cli, clock):
    ann, bought = Holder(cli), clock.now
    clock.now += 3 * HOUR
    ann.spend(10)
    clock.now += 5 * HOUR - 1
    refusal = ann.refusal(1)
    assert (refusal.status, refusal.retry_after) == (402, 1)
    assert "5h allowance" in refusal.message and "resets at 2027-02-01T07:59:30Z" in refusal.message
    for wait in (1, 5 * HOUR):
        clock.now += wait
        ann.spend(7.5)
    assert ann.left() == [2.5, 0]
    assert "7d allowance" in ann.refusal(5).message, "both are too low, and the later reset is the one that helps"
    clock.now = bought + 7 * DAY
    assert ann.left() == [10, 25]


def test_no_window_starts_afresh_just_before_the_term_ends(cli, clock):
    ann, bought = Holder(cli, plan=("--price=20", "--days=30", "--allowance=7d=25")), clock.now
    for day in (0, 7, 14, 21):
        clock.now = bought + day * DAY
        ann.spend(25)
    clock.now = bought + 29 * DAY
    assert "does not reset before the plan ends" in ann.refusal(1).message
    clock.now = bought + 30 * DAY
    assert "Not enough credit" in ann.refusal(1).message


def test_a_day_pass_does_not_refill_at_midnight(cli, clock):
    ann = Holder(cli, plan=("--price=1", "--days=1", "--allowance=1d=5"))
    ann.spend(5)
    clock.now += HOUR
    assert ann.refusal(1).status == 402


def test_with_overflow_off_the_balance_is_left_alone(cli):
    ann = Holder(cli, "50", (*PRO, "--models=claude-*"))
    cli.run("plan", "overflow", ann.name, "OFF")
    ann.end(ann.begin(9, "claude-x"), 11)
    assert (ann.left(), ann.balance()) == ([0, 14], 50)
    assert "let your balance pay" in ann.refusal(1, "claude-x").message
    ann.spend(2, "another")
    assert (ann.left(), ann.balance()) == ([0, 14], 48)


def test_turning_overflow_off_does_not_free_a_request_that_the_balance_admitted(cli):
    ann = Holder(cli, "50")
    begun = ann.begin(60)
    cli.run("plan", "overflow", ann.name, "off")
    ann.end(begun, 60)
    assert (ann.left(), ann.balance()) == ([0, 15], 0)


def test_turning_overflow_on_does_not_spend_an_allowance_twice(cli):
    ann = Holder(cli, "50")
    cli.run("plan", "overflow", ann.name, "off")
    begun = ann.begin(10)
    cli.run("plan", "overflow", ann.name, "on")
    ann.spend(10)
    cli.run("plan", "overflow", ann.name, "off")
    ann.end(begun, 10)
    assert (ann.left(), ann.balance()) == ([0, 15], 40)


def test_a_request_that_the_balance_admitted_does_not_fall_to_a_later_plan(cli):
    ann = Holder(cli, "50", (*PRO, "--models=another"))
    cli.run("plan", "overflow", ann.name, "off")
    begun = ann.begin(50)
    cli.run("plan", "set", ann.plan, "--models=m")
    ann.sale("grant")
    assert ann.refusal(5, "in-no-plan").status == 429
    ann.spend(10)
    ann.end(begun, 50)
    assert (ann.left(), ann.balance()) == ([10, 25, 0, 15], 0)


def test_holds_on_two_plans_that_share_a_model_do_not_exceed_them(cli):
    ann = Holder(cli, plan=(*PRO, "--models=a"))
    cli.run("plan", "add", "Wider", "--price=1", "--days=9", "--allowance=2h=3", "--models=a,b")
    cli.run("plan", "grant", ann.name, "Wider")
    cli.run("plan", "overflow", ann.name, "off")
    ann.begin(3, "b")
    ann.begin(10, "a")
    assert ann.refusal(1, "a").status == 429


def test_a_hold_on_the_allowance_leaves_the_balance_to_other_models(cli):
    ann = Holder(cli, "3", (*PRO, "--models=in-plan"))
    ann.begin(11, "in-plan")
    assert ann.refusal(2.5, "another").status == 429
    ann.begin(2, "another")
    assert ann.refusal(1, "in-plan").status == 429


def test_a_request_that_began_in_the_term_is_paid_by_the_plan(cli, clock):
    ann = Holder(cli)
    clock.now += 30 * DAY - 1
    begun = ann.begin(4)
    clock.now += 60
    for _ in range(2):
        ann.end(begun, 4)
    assert (ann.balance(), cli.json("plan", "report")[0]["use"]) == (0, "4")


def test_paying_again_unblocks_now_or_waits_for_the_term_to_end(cli, clock):
    ann = Holder(cli, "45", grant=False)
    first = ann.sale("buy", "--reference=once")
    assert ann.sale("buy", "--reference=once") == first
    second = ann.sale("buy", "--start= After ")
    assert (second["state"], second["starts_at"], ann.balance()) == ("waiting", first["ends_at"], 5)
    assert "$5 of the balance is free" in cli.refusal("plan", "buy", ann.name, ann.plan)
    ann.spend(10)
    clock.now += 1
    ann.sale("grant")
    ann.spend(6)
    assert (ann.left(), ann.balance()) == ([0, 15, 4, 19], 5)


def test_a_purchase_cannot_take_credit_that_a_request_holds(cli):
    ann = Holder(cli, "25", grant=False)
    ann.begin(6)
    assert "$19 of the balance is free" in cli.refusal("plan", "buy", ann.name, ann.plan)


def test_a_refund_takes_back_its_share_of_the_term_and_the_next_term_moves_up(cli, clock):
    ann = Holder(cli, "40", grant=False)
    first, second = ann.sale("buy"), ann.sale("buy", "--start=after")
    clock.now += DAY
    assert cli.json("plan", "refund", first["id"], "10")["ends_at"] == "2027-02-15T23:59:30Z"
    assert cli.json("plan", "refund", first["id"])["state"] == "refunded"
    assert "$0 of this plan's price" in cli.refusal("plan", "refund", first["id"])
    [running] = cli.json("plan", "holders", ann.name)
    assert (running["id"], running["state"], running["ends_at"]) == (second["id"], "running", "2027-03-03T23:59:30Z")
    cli.run("plan", "revoke", second["id"])
    assert (ann.left(), ann.balance()) == ([], 20)


def test_every_term_that_waited_for_a_revoked_one_moves_up(cli, clock):
    ann = Holder(cli)
    cli.run("plan", "add", "Other", "--price=1", "--days=9", "--allowance=2h=3")
    cli.run("plan", "grant", ann.name, "Other", "--start=after")
    ann.sale("grant", "--start=after")
    clock.now += DAY
    cli.run("plan", "revoke", ann.id)
    assert [one["state"] for one in cli.json("plan", "holders", ann.name)] == ["running", "running"]


def test_a_reset_refills_and_keeps_the_times(cli, clock):
    ann = Holder(cli)
    ann.spend(10)
    before = cli.json("plan", "holders")[0]["windows"]
    clock.now += HOUR
    cli.run("plan", "reset", ann.id)
    ann.spend(1)
    after = cli.json("plan", "holders")[0]["windows"]
    assert ([one["resets_at"] for one in after], ann.left()) == ([one["resets_at"] for one in before], [9, 24])


def test_a_subscription_keeps_its_terms_and_a_free_plan_is_not_for_sale(cli):
    ann = Holder(cli, "5")
    cli.run("plan", "set", ann.plan, "--allowance=1h=1", "--price=0")
    assert "not on sale" in cli.refusal("plan", "buy", ann.name, ann.plan)
    cli.run("plan", "remove", ann.plan)
    assert ann.left() == [10, 25]


def test_reports_keep_income_use_and_upstream_cost_apart(cli):
    ann = Holder(cli, "30", grant=False)
    ann.sale("buy")
    ann.spend(12)
    sales = {"subscriptions": 1, "income": "20", "use": "10", "upstream_cost": "2.5", "margin": "17.5"}
    assert cli.json("plan", "report") == [{"plan": ann.plan, **sales}]
    [row] = cli.json("usage", "--by=user")
    names = ("cost", "plan_use", "revenue", "upstream_cost", "plan_upstream_cost", "margin")
    assert [row[name] for name in names] == ["12", "10", "2", "3", "2.5", "1.5"]


def test_plan_use_moves_to_its_new_day_with_the_time_zone(cli, clock):
    clock.now = (clock.now // DAY + 1) * DAY + 18 * HOUR + 600  # twenty minutes before midnight in India
    ann = Holder(cli)
    ann.spend(1)
    clock.now += 1800
    ann.spend(2)
    cli.run("site", "set", "--time-zone=Asia/Kolkata")
    assert [(day["cost"], day["plan_use"]) for day in cli.json("usage", "--by=day")] == [("1", "1"), ("2", "2")]


@pytest.mark.parametrize("column", ["subscriptions SET used", "plan_windows SET used_before"])
def test_verify_finds_a_total_that_was_tampered_with_and_uses_cannot_be_changed(cli, column):
    Holder(cli).spend(1)
    with pytest.raises(Exception, match="append-only"):
        cli.sql("DELETE FROM plan_uses")
    cli.sql(f"UPDATE {column} = {column.split()[-1]} + 1")
    assert "subscription" in cli.invoke("ledger", "verify").stdout
    cli.sql(f"UPDATE {column} = {column.split()[-1]} - 1")


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_requests_overdraw_neither_a_window_nor_the_balance(cli, clock, seed):
    chance, ann, running, charged = random.Random(seed), Holder(cli, "15", (*PRO, "--models=a")), [], Decimal(0)
    cli.run("plan", "add", "Other", "--price=1", "--days=9", "--allowance=2h=3", "--models=a,b")
    cli.run("plan", "grant", ann.name, "Other")
    for _ in range(150):
        clock.now += chance.choice((1, 60, 2 * HOUR))
        if running and chance.random() < 0.45:
            begun, most = running.pop(chance.randrange(len(running)))
            ann.end(begun, cost := chance.choice((most, 0.5)))
            charged += Decimal(cost)
        else:
            try:
                running.append((ann.begin(most := chance.randint(1, 4), chance.choice("abc")), most))
            except GatewayError as refusal:
                assert refusal.status in (402, 429)
    assert ann.balance() >= 0
    windows = [window for one in cli.json("plan", "holders") for window in one["windows"]]
    assert all(Decimal(window["used"]) <= Decimal(window["allowance"]) for window in windows)
    assert sum(Decimal(row["use"]) for row in cli.json("plan", "report")) + 15 - Decimal(ann.balance()) == charged > 25


@pytest.mark.parametrize(
    "typed", ["5h=10 7d=1000", " 5H = $10 ,\r\n1w=1,000; ", ["7 days=1000", "300min=10.00"], "5ｈ＝10，7d=1000"]
)
def test_allowances_are_read_as_people_type_them(typed):
    assert terms.parse_allowances(typed) == ((5 * HOUR, 10 * money.NANO), (7 * DAY, 1000 * money.NANO))


@pytest.mark.parametrize("typed", ["", "5h", "5h=", "0h=1", "1m=1", "5h=0", "5h=-1", "5h=1 300min=2", "99999d=1"])
def test_a_bad_allowance_is_refused(typed):
    with pytest.raises(InputError):
        terms.parse_allowances(typed)
