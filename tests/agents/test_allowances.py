"""What the real coding agents make of a plan's headers and refusals."""

import json

import pytest

from tests.support import CHAT, Turn, Usage

pytestmark = pytest.mark.heavy


def subscribe(route, *allowances):
    plan = f"Pro-{route.user}"
    route.gateway.run("plan", "add", plan, "--price=20", "--days=30", *(f"--allowance={one}" for one in allowances))
    route.gateway.run("plan", "grant", route.user, plan)
    route.gateway.run("plan", "overflow", route.user, "off")


@pytest.mark.parametrize("name", ["claude-code", "codex"])
@pytest.mark.parametrize(("window", "told"), [("5h", "It resets at"), ("30d", "It does not reset")])
def test_a_spent_allowance_stops_an_agent_after_one_request(connect, vendor, name, window, told):
    agent, route = connect(name, CHAT)
    subscribe(route, f"{window}=1")
    vendor.reply(Turn("Hi", usage=Usage(0, 100_000)))
    assert route.post(CHAT).ok
    with pytest.raises(AssertionError, match=f"The {window} allowance of the plan Pro-{route.user} .* {told}"):
        agent.run("Hello")
    assert sorted(entry["outcome"] for entry in route.logs()) == ["ok", "refused"]


def test_codex_reads_both_bars(connect, vendor):
    agent, route = connect("codex", CHAT)
    subscribe(route, "5h=3", "7d=15")
    vendor.reply(Turn("Hi", usage=Usage(0, 100_000)), Turn("Hello"))
    assert route.post(CHAT).ok
    agent.run("Hello")
    [session] = agent.home.rglob("rollout-*.jsonl")
    events = [json.loads(line)["payload"] for line in session.read_text().splitlines()]
    *_, read = (event["rate_limits"] for event in events if event.get("rate_limits"))
    bars = [(read[bar]["used_percent"], read[bar]["window_minutes"]) for bar in ("primary", "secondary")]
    assert bars == [(50, 300), (10, 10080)]
    assert read["primary"]["resets_at"] < read["secondary"]["resets_at"]
