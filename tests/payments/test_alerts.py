import json
import time

import pytest
import responses
from werkzeug import Response

from gateway import alerts, store
from gateway.accounts import users
from gateway.alerts import dispatcher, webhook
from gateway.billing import ledger
from gateway.billing.payments import checkout
from gateway.services import alerts as alert_service
from gateway.services.actors import SCRIPT
from gateway.store import connections
from gateway.usage import request_log
from models import KeyRest, ProviderKey, RequestLog, Setting, User, Version
from tests.support import Gateway
from tests.support.processors import Webhook

DOLLAR = 10**9


class Watch:
    """A gateway in this process, with a model on two keys, a webhook, and a clock that the test moves."""

    def __init__(self, gateway, hook):
        self.gateway, self.hook, self.now = gateway, hook, time.time()
        keys = "--key=first-vendor-key", "--key=second-vendor-key"
        gateway.run("provider", "add", "acme", "--base-url", hook.url + "/unused", *keys)
        gateway.run("model", "add", "big", "--provider", "acme", "--upstream-model", "acme-1")
        gateway.run("alert", "set", hook.url + "/hooks/s3cret/")
        self.keys = [key.id for key in ProviderKey.select().order_by(ProviderKey.id)]
        self.user = users.add("ann").id

    def after(self, seconds=5):
        """The alerts that the webhook is sent when two workers' timers next fire."""
        self.now += seconds
        del self.hook.requests[:]
        alerts.check()
        alerts.check()
        return [alert for request in self.hook.requests for alert in request.json["alerts"]]

    def kinds(self, seconds=5):
        return [alert["kind"] for alert in self.after(seconds)]

    def rest(self, key, reason="bad_key", seconds=600, model=""):
        KeyRest.delete().where(KeyRest.key == self.keys[key]).execute()
        detail = "Incorrect key: first-vendor-key"
        KeyRest.create(
            key=self.keys[key], model=model, reason=reason, detail=detail, until=self.now + seconds, firm=False
        )
        Version.update(health=Version.health + 1).execute()

    def log(self, *statuses):
        for status in statuses:
            self.now += 0.01
            shared = {"created_at": self.now, "user": self.user, "key_id": 1, "model": "big", "route": "exact"}
            RequestLog.create(
                id=request_log.new_id(), status=status, outcome="ok" if status == 200 else "failed", **shared
            )


@pytest.fixture
def watch(tmp_path, monkeypatch):
    with Webhook() as hook:
        watching = Watch(Gateway(tmp_path), hook)
        monkeypatch.setattr(time, "time", lambda: watching.now)
        yield watching


def test_a_key_set_aside_is_told_once_while_it_keeps_failing_and_without_any_secret(watch):
    assert watch.after() == []
    watch.rest(0)
    (alert,) = watch.after()
    assert alert["message"] == f"Key {watch.keys[0]} of the provider acme is set aside: the vendor refused it."
    assert watch.hook.requests[0].path == "/hooks/s3cret/" and b"vendor-key" not in watch.hook.requests[0].data
    assert watch.after(3600) == []
    watch.rest(0)
    assert watch.after() == watch.after(7 * 3600) == []
    watch.rest(0)
    assert watch.kinds() == ["key_set_aside"]


def test_a_brief_rate_limit_is_no_alert_but_a_long_one_is(watch):
    watch.rest(0, "rate_limit", 30, "acme-1")
    watch.rest(1, "rate_limit", 30, "acme-1")
    assert watch.after() == []
    watch.rest(0, "rate_limit", 3600, "acme-1")
    assert watch.kinds() == ["key_set_aside"]


def test_a_model_is_down_when_no_key_is_left_for_it(watch):
    watch.rest(0, "no_quota")
    watch.rest(1, "no_model", model="another-model")
    assert watch.kinds() == ["key_set_aside"] * 2
    watch.rest(1, "no_model", model="acme-1")
    assert [(alert["kind"], alert["subject"]) for alert in watch.after()] == [("model_down", "big")]


def test_a_model_is_down_when_its_only_provider_is_disabled(watch):
    watch.gateway.run("provider", "set", "acme", "--disable")
    assert watch.kinds() == ["model_down"]


def test_a_model_is_down_when_its_last_three_requests_met_an_outage(watch):
    watch.log(503, 503, 503, 200, 400, 503, 503)
    assert watch.after() == []
    watch.log(503)
    assert "its last 3 requests failed" in watch.after()[0]["message"]
    watch.log(503)
    assert watch.after() == []


def test_a_low_balance_is_told_each_time_it_falls_but_not_for_unused_or_unlimited_accounts(watch):
    ledger.adjust(users.add("boss", unlimited=True).id, 1)
    ledger.adjust(watch.user, 5 * DOLLAR)
    users.add("newcomer")
    for _ in range(2):
        assert watch.after() == []
        ledger.adjust(watch.user, -9 * DOLLAR // 2)
        assert [alert["message"] for alert in watch.after()] == ["The balance of ann is 0.5 dollars, below 1."]
        ledger.adjust(watch.user, -DOLLAR // 4)
        assert watch.after() == []
        ledger.adjust(watch.user, 19 * DOLLAR // 4)
    assert watch.after() == []
    watch.gateway.run("alert", "set", "--low-balance", "$10")
    assert [alert["subject"] for alert in watch.after()] == ["ann"]


def test_the_ledger_is_verified_seldom_and_a_mismatch_is_told_once(watch):
    assert watch.after() == []
    User.update(balance=7 * DOLLAR).where(User.id == watch.user).execute()
    assert watch.after(3600) == []
    (alert,) = watch.after(dispatcher.VERIFY_SECONDS)
    assert alert["kind"] == "ledger_mismatch" and "ann" in alert["message"]
    assert watch.after(3600) == watch.after(dispatcher.VERIFY_SECONDS) == []


def test_a_ledger_that_cannot_be_read_is_an_alert_too(watch, monkeypatch):
    monkeypatch.setattr(ledger, "verify", lambda: store.rows("SELECT 1 FROM no_such_table"))
    assert "could not be read" in watch.after()[0]["message"]


def test_a_failed_delivery_is_retried_ever_more_slowly_even_after_the_trouble_has_passed(watch, caplog):
    watch.hook.broken = Response(status=500)
    watch.rest(0)
    tries = [alert["id"] for _ in range(30) for alert in watch.after(10)]
    assert len(set(tries)) == 1 and 3 < len(tries) < 8
    shown = watch.gateway.run("alert", "show")
    assert "status 500" in shown
    assert "s3cret" not in shown + caplog.text + str(list(Setting.select().dicts()))
    watch.hook.broken = None
    assert [alert["id"] for alert in watch.after(600)] == tries[:1]
    assert watch.after(600) == [] and alerts.show()["error"] is None


def test_of_two_workers_that_look_at_the_same_moment_one_sends(watch, monkeypatch):
    def meanwhile(hook, batch):
        with monkeypatch.context() as patch:
            patch.setattr(webhook, "deliver", deliver)
            patch.setattr(
                store,
                "rows",
                lambda sql, *values: first_read if sql == dispatcher._TIMER_AND_MARKS else read(sql, *values),
            )
            alerts.check()
        deliver(hook, batch)

    watch.rest(0)
    deliver, read, first_read = webhook.deliver, store.rows, store.rows(dispatcher._TIMER_AND_MARKS)
    monkeypatch.setattr(webhook, "deliver", meanwhile)
    assert watch.kinds() == ["key_set_aside"]


def test_another_worker_sends_nothing_until_the_first_ones_lease_runs_out(watch, monkeypatch):
    def meanwhile(hook, batch):
        monkeypatch.setattr(webhook, "deliver", deliver)
        assert watch.after(60) == []
        assert watch.after(dispatcher.LEASE_SECONDS) == batch

    deliver = webhook.deliver
    monkeypatch.setattr(webhook, "deliver", meanwhile)
    watch.rest(0)
    assert watch.kinds() == ["key_set_aside"]


def test_many_alerts_come_in_messages_of_bounded_size_in_which_names_stay_text(watch):
    store.write(lambda: [ledger.adjust(users.add(f"<!channel> @everyone {n}").id, 1) for n in range(40)])
    subjects = []
    while batch := watch.after():
        subjects += [alert["subject"] for alert in batch]
        text = watch.hook.requests[0].json["text"]
        assert len(text.encode()) < 2000 and "<" not in text and "@" not in text
    assert len(subjects) == len(set(subjects)) == 40


def test_idle_timers_cost_one_read_each_and_rebuild_no_routing_table(watch, monkeypatch):
    config = Version.get().config
    watch.rest(0)
    watch.after()
    statements, database = [], connections.current()
    if connections.is_sqlite():
        database.connection().set_trace_callback(statements.append)
    else:
        execute = database.execute_sql
        monkeypatch.setattr(database, "execute_sql", lambda *call: (statements.append(call[0]), execute(*call))[1])
    watch.now += 60
    alerts.check()
    checkout.poll()
    assert [sql.split()[0] for sql in statements] == ["SELECT", "SELECT"]
    assert Version.get().config == config


def test_commands_test_and_remove_the_webhook(watch):
    watch.gateway.run("alert", "test")
    assert watch.hook.requests[0].json["alerts"][0]["kind"] == "test"
    watch.hook.broken = Response(status=302, headers={"Location": watch.hook.url + "/elsewhere"})
    failed = watch.gateway.invoke("alert", "test")
    assert failed.exit_code == 1 and "status 302" in failed.output and "s3cret" not in failed.output
    assert len(watch.hook.requests) == 2
    watch.gateway.run("alert", "remove")
    watch.rest(0)
    assert watch.after() == [] and watch.gateway.json("alert", "show") is None
    for words in (
        ["test"],
        ["remove"],
        ["set"],
        ["set", "hooks.example"],
        ["set", watch.hook.url, "--format=telegram"],
    ):
        assert watch.gateway.invoke("alert", *words).exit_code == 1


@responses.activate
def test_each_chat_service_gets_its_own_shape(watch):
    places = {
        "https://hooks.slack.com/services/x": lambda body: body["text"],
        "https://discord.com/api/webhooks/1/x": lambda body: body["content"],
        "https://api.telegram.org/bot1:x/sendMessage?chat_id=-7": lambda body: body["chat_id"] == "-7" and body["text"],
        "https://open.feishu.cn/open-apis/bot/v2/hook/x": lambda body: body["content"]["text"],
        "https://oapi.dingtalk.com/robot/send?access_token=x": lambda body: body["text"]["content"],
        "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=x": lambda body: body["text"]["content"],
    }
    for url, text_of in places.items():
        responses.post(url, json={"errcode": 0})
        alert_service.configure(SCRIPT, alert_service.WebhookChange(url=f" {url}\n"))
        alert_service.send_test(SCRIPT)
        assert "This is a test" in text_of(json.loads(responses.calls[-1].request.body))
    responses.replace("POST", url, json={"errcode": 93000, "errmsg": "invalid webhook url"})
    assert "error code 93000" in watch.gateway.invoke("alert", "test").output


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("https://ptb.discord.com/api/webhooks/1/x", "discord"),
        ("https://Canary.Discord.com/api/webhooks/1/x", "discord"),
        ("https://canary.discordapp.com/api/webhooks/1/x", "discord"),
        ("https://discord.com/api/webhooks/1/x/slack", "slack"),
        ("https://hooks.slack-gov.com/services/x", "slack"),
        ("https://notdiscord.com/api/webhooks/1/x", "json"),
    ],
)
def test_each_host_of_a_chat_service_gets_its_format(url, format):
    assert webhook.Webhook(url).chosen_format == format
