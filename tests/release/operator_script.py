"""A script as an operator would have written it for the release. It must keep working unchanged.

It sets up an empty installation through the Python packages, and calls the vendor whose Chat URL is its argument.
"""

import sys
import time

from gateway.inputs import InputError, NotFoundError

import models
from gateway import customers, settings, store, web
from gateway.accounts import audit, keys, login, users
from gateway.billing import groups, holds, ledger, limits, money, prices, reports, request_log, rollups, typed
from gateway.billing.payments import codes
from gateway.protocol import translate, wire
from gateway.protocol.codec import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ANTHROPIC, CHAT, Text, Usage
from gateway.routing import describe, mappings, providers, table
from gateway.store import options, vault

VENDOR_URL, VENDOR_KEY = sys.argv[1], "made-up-key-0123456789"


def refusal(kind, function, *args, **keywords):
    try:
        function(*args, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not refuse")


# The store.
chosen = settings.load()
store.open_store(chosen)
assert store.settings().data_dir == chosen.data_dir
options.put("my_script", {"runs": 1})
assert options.get("my_script") == {"runs": 1}
assert vault.decrypt(vault.encrypt(b"private", "my script"), "my script") == b"private"

# A provider and a model, with options as they are typed.
given = providers.Options(
    base_url=VENDOR_URL,
    format="openai_chat",
    headers=["X-Team: blue"],
    urls=[f"anthropic_messages={VENDOR_URL}"],
    flags=["max_stops=2"],
    prices={"input": "1", "output": "2"},
)
assert providers.add("Acme", [VENDOR_KEY], given).name == "Acme"
providers.update("acme", providers.Options(idle_timeout=30, stream_usage="on"))
shown = describe.provider(providers.find("ACME"))
assert (shown["headers"], shown["flags"], shown["idle_timeout"]) == (["x-team"], {"max_stops": 2}, 30)
own_prices = {"input": "3", "output": "15", "long_context": "200k input=6 output=22.5", "service_tiers": "priority=2"}
given = mappings.TargetOptions(
    provider="acme", upstream_model="acme-large", context_window=400_000, prices=own_prices, flags=["max_stops=1"]
)
assert mappings.add("writer", given, mappings.Options(default=True)).name == "writer"
mappings.update("writer", mappings.TargetOptions(prices={"cache_read": "0.3"}), mappings.Options())
mappings.alias("author", "writer")
assert describe.model(mappings.find("writer"))["targets"][0]["prices"]["cache_read"] == "0.3"
prices.set_markup("12.5")
assert prices.markup() == "12.5"

# A customer.
assert groups.add("partners", "0.8").multiplier == 800_000
groups.update("partners", multiplier="0.5")
ada = customers.add_user("Ada", credit="10", group="partners", limits={"tokens_per_minute": "1.5m"})
customers.update_user("ada", limits={"daily_spend": "5", "open_requests": None})
key = customers.add_key(ada, "laptop", {"models": "writer", "total_spend": "4"})
customers.update_key(keys.find(key), name="desk", limits={"total_spend": "none"})
limits.change(users.find("ada"), {"requests_per_minute": "60"})
account = reports.accounts(ada.id)[0]
assert account["limits"] == {"requests_per_minute": 60, "tokens_per_minute": 1_500_000, "daily_spend": "5"}
assert (account["group"], account["multiplier"]) == ("partners", "0.5")
(shown,) = reports.api_keys(user_id=ada.id)
assert (shown["name"], list(shown["limits"]), list(shown["limits"]["models"])) == ("desk", ["models"], ["writer"])
assert customers.price_list(ada.id)[0]["prices"]["output"] == "7.5"
login.set_password(ada, "a made-up password")
assert login.sign_in("ADA", "a made-up password", "127.0.0.1").id == ada.id
refusal(NotFoundError, users.find, "nobody")
assert "ada" in str(refusal(InputError, customers.add_user, "ada")).lower()
refusal(InputError, customers.add_user, "bob", credit="plenty")

# Credit.
assert ledger.adjust(ada.id, money.parse("2.5"), "Invoice 7", "invoice-7") is True
assert ledger.adjust(ada.id, money.parse("2.5"), note="Invoice 7", reference="invoice-7") is False
assert codes.redeem(ada.id, codes.add("1.5", count=2)[0], by_operator=True) == money.parse("1.5")
assert money.show(models.User.get(models.User.name == "Ada").balance) == "14"
audit.record("my script", "credit add", "Ada", "amount=2.5")
assert models.AuditEvent.select().where(models.AuditEvent.actor == "my script").count() == 1
assert typed.timestamp(0) == "1970-01-01T00:00:00Z"

# Routing.
caller = keys.authenticate([key])
assert (caller.user_id, caller.multiplier) == (ada.id, 500_000)
assert caller.config_version == store.rows("SELECT config FROM versions")[0][0]
routing = table.current(caller.config_version)
route = routing.route("author", "chat")
target = route.targets[0]
assert (route.tier, route.name, routing.route("unknown", "chat").tier) == ("exact", "writer", "default")
assert (target.upstream.name, target.model, target.format) == ("Acme", "acme-large", CHAT)
assert (target.upstream.keys[0].secret, target.profile.context_window) == (VENDOR_KEY, 400_000)
assert describe.url_of(target) == VENDOR_URL + "/chat/completions"
assert isinstance(target.why["format"], str)
assert prices.show(target.prices.for_prompt(300_000))["input"] == "6"
assert [card.name for card in customers.cards(routing, ())] == ["writer", "author"]

# Translation.
body = {"model": "author", "max_tokens": 50, "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
request = translate.parse(ANTHROPIC, translate.load(wire.dumps(body)))
to = Destination(format=target.format, model=target.model, issuer=target.issuer, profile=target.profile)
prepared = translate.prepare(request, body, to, {}, "salt")
assert prepared.relay is False and translate.is_relay(request, ANTHROPIC)
assert prepared.body["model"] == "acme-large"
assert prepared.body["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
answer = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}
prepared.reader.whole(answer)
prepared.reader.close()
assert prepared.reader.blocks.done == [Text("Hello.")]
assert refusal(GatewayError, translate.parse, CHAT, {"model": "author"}).status == 400

# A hold and its settlement.
request_id, applied = request_log.new_id(), prices.multiply(target.prices, caller.multiplier)
need = holds.Need(
    request_id=request_id,
    user_id=ada.id,
    key_id=caller.key_id,
    unlimited=False,
    model="writer",
    prompt=1000,
    asked=2000,
    choices=1,
    prices=prices.dearest([applied]),
    scopes=limits.scopes(ada.id, caller.user_limits, caller.key_id, caller.key_limits),
)
assert holds.place(need) == 2000
holds.tend()
assert holds.funds(ada.id) == (money.parse("14"), money.parse("0.0165"))
entry = request_log.Entry(request_id, time.time(), ada.id, caller.key_id, "author", "ok", 200, billed_model="writer")
charge = ledger.Charge(caller.key_id, "writer", Usage(input=1000, output=200), applied)
for _ in range(2):
    holds.settle(entry, charge)
assert holds.funds(ada.id) == (money.parse("13.997"), 0)

# The application.
client = web.create_app(chosen, timed_jobs=False).test_client()
reply = client.post("/v1/messages", json=body, headers={"x-api-key": key})
assert (reply.status_code, reply.json["content"][0]["text"]) == (200, "Hello."), reply.text
reply = client.get("/admin/users/ada", headers={"Authorization": f"Bearer {keys.new_admin_token()}"})
assert reply.json["balance"] == "13.9967"

# Reports.
bill = reports.request(request_id)["bill"]
assert [(line["bucket"], line["amount"]) for line in bill] == [("input", "0.0015"), ("output", "0.0015")]
assert [row["amount"] for row in reports.entries(ada.id)] == ["-0.0003", "-0.003", "1.5", "2.5", "10"]
assert [row["outcome"] for row in reports.requests(ada.id, model="writer")] == ["ok", "ok"]
assert [(row["model"], row["cost"]) for row in rollups.totals(["model"], ada.id)] == [("writer", "0.0033")]
assert store.dicts(models.User.select(models.User.name).where(models.User.id == ada.id)) == [{"name": "Ada"}]
assert store.write(lambda: store.execute("UPDATE users SET enabled = ? WHERE id = ?", (True, ada.id))) == 1
assert ledger.verify() == []
keys.revoke(keys.find(key))
assert refusal(GatewayError, keys.authenticate, [key]).status == 401
print("Done.")
