"""Makes the release's installation, its backup, data/secrets.json and data/expected.json. Run it on the release only.

Every name, price and secret in it is made up.
"""

import contextlib
import gzip
import io
import json
import re
import shlex
import tarfile
import tempfile
import time

import requests

from tests.support import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    STALL,
    WEATHER,
    Call,
    Conversation,
    Error,
    Gateway,
    Raw,
    Thought,
    Turn,
    Usage,
    Vendor,
    post,
    wait_until,
)
from tests.support.processors import Epay, Stripe, Webhook

from . import DATA, write_json

LONG_AGO, YEAR_2100 = 1_000_000_000, 4_102_444_800
# These change with a restore or the port, or are explanations that a later release may reword.
UNSTABLE = {"held", "callback_url", "warnings", "why", "catalog_why", "decided_by", "profile"}


def run(gateway, command):
    return gateway.run(*shlex.split(command))


def add_providers_and_models(gateway, vendor):
    keys = {name: [f"made-up-{name}-key-{number}-0123456789" for number in (1, 2)] for name in ("north", "south")}
    keys["west"] = ["made-up-west-key-0123456789"]
    proxy = vendor.origin.replace("//", "//tunnel:made-up-proxy-password@")
    listed = {"limit": {"context": 64_000, "output": 8_000}, "cost": {"input": 0.5, "output": 2, "cache_read": 0.05}}
    entry = {"name": "East", "npm": "@ai-sdk/openai-compatible", "api": vendor.origin + "/east/v1"}
    catalog = {"east": entry | {"models": {"east-small": listed, "east-large": listed | {"reasoning": True}}}}
    (gateway.folder / "catalog.json").write_text(json.dumps(catalog))
    for command in f"""
        catalog refresh --from catalog.json
        provider add north --base-url {vendor.url(MESSAGES)} --format {MESSAGES} --key {" --key ".join(keys["north"])}\
            --header 'X-Team: made-up-header-secret' --connect-timeout 7 --idle-timeout 90
        provider add south --base-url {vendor.url(CHAT)} --format {CHAT} --key {" --key ".join(keys["south"])}\
            --stream-usage on --input-price 1 --output-price 2 --flag max_stops=3
        provider add east --base-url {entry["api"]} --key made-up-east-key-0123456789 --catalog-entry east
        provider add west --base-url {vendor.url(CHAT)} --key {keys["west"][0]} --proxy {proxy}\
            --url {GEMINI}={vendor.url(GEMINI)}
        provider set west --disable
        model add writer --provider north --upstream-model claude-sonnet-4-5 --web-search --context-window 200k\
            --output-limit 8192 --input-price 3 --output-price 15 --cache-read-price 0.3 --cache-write-price 3.75\
            --cache-write-long-price 6 --search-price 0.01 --long-context '100k input=6 output=22.5'\
            --upstream-cost 'input=2.4 output=12'
        model add quick --provider south --upstream-model south-quick --input-price 0.27 --output-price 1.1\
            --service-tiers 'priority=2 flex=0.5' --default
        model target add quick --provider west --priority 2 --weight 3 --input-price 0.3 --output-price 1.2\
            --flag max_stops=2
        model add east-small --provider east
        model add vectors --provider south --kind embedding --input-price 0.02
        model add retired --provider south --disable
        model alias 'author-*' writer
        rule add south- --provider south
        price markup 12.5
    """.strip().splitlines():
        run(gateway, command)
    return {"upstream_keys": keys, "header": "made-up-header-secret", "proxy": proxy}


def add_customers(gateway):
    for command in (
        "group add partners --multiplier 0.8",
        "user add ada --credit 25 --rpm 600 --tpm 5m --open-requests 8 --daily-spend 20 --monthly-spend 200"
        " --total-spend 2000 --expires 2100-01-01",
        "user add 李雷 --credit 10.000000001 --group partners",
        "user add cy",
        "user add dee --credit 3",
        "user add stalled --credit 5",
        "credit add ada 5 --note 'Invoice 7' --reference invoice-7",
        "credit remove ada 1.25 --note Correction",
        "admin sign-up invitation",
    ):
        run(gateway, command)
    options = {
        "owner": "owner",
        "ada": "ada --name laptop",
        "limited": "ada --name ci --models quick --rpm 100 --total-spend 3 --expires 2100-01-01",
        "revoked": "ada --name lost",
        "disabled": "ada --name paused",
        "expired": "ada --name trial",
        **{name: name for name in ("李雷", "cy", "dee", "stalled")},
    }
    keys = {name: run(gateway, f"key add {given}") for name, given in options.items()}
    passwords = {"ada": "made-up password of ada", "李雷": "编造的密码 12345678"}
    for name, password in passwords.items():
        gateway.run("admin", "password", name, "--password", password)
    return {"keys": keys, "passwords": passwords, "admin_token": run(gateway, "admin token")}


def send_requests(gateway, vendor, keys):
    def ask(format, key, model, *replies, status=200, **options):
        vendor.reply(*replies)
        response = post(format, gateway.url, keys[key], model, **options)
        assert response.status_code == status and response.content, response.text

    searched = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": "Found."}],
        "stop_reason": "end_turn",
        "usage": {
            "input_tokens": 900,
            "output_tokens": 70,
            "cache_creation_input_tokens": 500,
            "cache_creation": {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 300},
            "server_tool_use": {"web_search_requests": 2},
        },
    }
    priority = {
        "id": "chat_1",
        "object": "chat.completion",
        "model": "south-quick",
        "service_tier": "priority",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Soon."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 333, "completion_tokens": 77, "total_tokens": 410},
    }
    ask(MESSAGES, "ada", "writer", Turn("Hi", usage=Usage(1200, 340, 5000, 800)), stream=True)
    ask(MESSAGES, "ada", "writer", Raw(searched))
    ask(CHAT, "ada", "author-1", Turn("Long", usage=Usage(150_000, 1000)), body={"seed": 1})
    ask(CHAT, "limited", "quick", Raw(priority), body={"service_tier": "priority"})
    ask(GEMINI, "李雷", "writer", Turn("你好", usage=Usage(701, 33)))
    ask(RESPONSES, "李雷", "east-small", Turn("Hi", usage=Usage(410, 51, 90)), stream=True)
    ask(CHAT, "owner", "south-other", Turn("No counts", usage=None))
    ask(CHAT, "revoked", "quick", Turn("Hi"))
    ask(CHAT, "dee", "quick", Error(401, "This key is not valid."), Turn("From the other key"))
    ask(MESSAGES, "ada", "writer", Error(400, "The vendor refused this."), status=400)
    ask(CHAT, "cy", "quick", status=402)
    thought, call = Thought("Look it up."), Call("weather", {"city": "Oslo"})
    vendor.reply(Turn(thought, call))
    talk = Conversation(CHAT, gateway.url, keys["ada"], "writer", tools=[WEATHER], reasoning_effort="low")
    call_id = talk.say("Weather?").calls[0].id
    for command in ("key remove {revoked}", "key set {disabled} --disable", "user set dee --disable"):
        run(gateway, command.format(**keys))
    return {"call_id": call_id, "signature": thought.signature}


def sell_credit(gateway, epay, stripe):
    def order(user, dollars, via):
        link = run(gateway, f"order add {user} {dollars} --via {via}")
        return link, gateway.json("order", "list", "--limit", "1")[0]["id"]

    def tell(kind, subject):
        assert stripe.send(stripe.webhook_url, stripe.event(kind, subject)).ok

    epay.set_up(gateway, "--min", "2", "--max", "500")
    stripe.set_up(gateway, "--currency", "eur", "--rate", "0.9")
    paid_notice = epay.pay(order("ada", 10, "epay")[0])
    assert epay.notify(paid_notice).ok
    link, refunded = order("李雷", 20, "epay")
    assert epay.notify(epay.pay(link)).ok
    run(gateway, f"order refund {refunded} --note 'Asked for it back'")
    session = stripe.pay(order("ada", 30, "stripe")[0])
    tell("checkout.session.completed", session)
    tell("charge.refunded", {"id": "ch_1", "payment_intent": session["payment_intent"], "amount_refunded": 900})
    pending = stripe.session(order("李雷", 40, "stripe")[0])
    pending.update(status="complete", payment_intent="pi_test_debit")
    tell("checkout.session.completed", pending)
    open_notice = epay.open(order("李雷", 7, "epay")[0])

    options = {"unused": "4 --note Fair --days 36500", "used": "2", "revoked": "3", "invitation": "1 --invitation"}
    codes = {name: run(gateway, f"code add {given}") for name, given in options.items()}
    run(gateway, f"code redeem ada {codes['used']}")
    run(gateway, f"code remove {codes['revoked']}")
    return {
        "epay_merchant": epay.merchant,
        "epay_key": epay.key,
        "paid_notice": paid_notice,
        "open_notice": open_notice,
        "pending_session": pending,
        "codes": codes,
        "stripe_key": stripe.key,
        "stripe_webhook_secret": stripe.webhook_secret,
    }


def sign_in(gateway, passwords):
    def submit(browser, page, action, **fields):
        token = re.search(r'name="csrf_token" value="([^"]+)"', browser.get(page).text)[1]
        return browser.post(f"{gateway.url}/console/{action}", fields | {"csrf_token": token})

    owner, ada, gone, stranger = (requests.Session() for _ in range(4))
    link, home = run(gateway, "admin link"), gateway.url + "/console"
    passwords["owner"] = "made-up password of the owner"
    assert submit(owner, link, "setup", key=link.partition("=")[2], name="owner", password=passwords["owner"]).ok
    for browser in (ada, gone):
        assert submit(browser, home, "sign-in", name="ada", password=passwords["ada"]).ok
    cookies = {name: each.cookies["gateway_login"] for name, each in {"owner": owner, "ada": ada, "gone": gone}.items()}
    assert submit(gone, home + "/account", "sign-out").ok
    assert not submit(stranger, home, "sign-in", name="nobody", password="a wrong guess").ok
    return {"cookies": cookies, "signed_in_at": int(time.time())}


def crash_during_a_request(gateway, vendor, key):
    vendor.reply(Turn("Half", STALL))
    with post(CHAT, gateway.url, key, "writer", stream=True):
        gateway.kill()


def fix_the_expiries(gateway):
    """Puts each expiry far from any day on which the tests run."""
    for table, column in (("key_rests", "until"), ("memos", "expires_at"), ("throttles", "until")):
        gateway.sql(f"UPDATE {table} SET {column} = ?", YEAR_2100)
    gateway.sql("UPDATE holds SET expires_at = ?", LONG_AGO)
    gateway.sql("UPDATE api_keys SET expires_at = ? WHERE name = 'trial'", LONG_AGO)


def stable(value):
    """A command's output without what may change, which includes the spend of the current day and month."""
    if isinstance(value, dict):
        kept = {name: stable(inner) for name, inner in value.items() if name not in UNSTABLE}
        return kept | ({"spent": {"total": kept["spent"]["total"]}} if "spent" in kept else {})
    return [stable(inner) for inner in value] if isinstance(value, list) else value


def read_commands(gateway):
    commands = [
        *("user list", "key list", "group list", "ledger list", "ledger verify", "usage", "code list", "order list"),
        *("usage --by user --by key --by model --by day", "usage --by hour", "log list", "payment list", "alert show"),
        *("model list", "rule list", "rule tiers", "price markup", "price list", "price list --user 李雷"),
        *(f"provider show {name}" for name in ("north", "south", "east", "west")),
        *(f"route {name}" for name in ("author-1", "quick", "east-small", "south-other", "unknown")),
        *(f"log show {row['id']}" for row in gateway.json("log", "list")),
    ]
    return {command: stable(gateway.json(*command.split())) for command in commands}


def save(gateway):
    backup = gateway.folder / "backup.db"
    gateway.run("backup", backup)
    (DATA / "backup.db.gz").write_bytes(gzip.compress(backup.read_bytes(), mtime=0))
    assert gateway.sql("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in ("gateway.db", "secret", "catalog.json"):
            content, member = (gateway.data_dir / name).read_bytes(), tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            archive.addfile(member, io.BytesIO(content))
    (DATA / "data_folder.tar.gz").write_bytes(gzip.compress(packed.getvalue(), mtime=0))


def record(gateway, vendor, epay, stripe, webhook):
    gateway.start()
    secrets = add_providers_and_models(gateway, vendor) | add_customers(gateway)
    secrets |= send_requests(gateway, vendor, secrets["keys"])
    secrets |= sell_credit(gateway, epay, stripe) | sign_in(gateway, secrets["passwords"])
    secrets["alert_url"] = webhook.url + "/hook?token=made-up-alert-token"
    run(gateway, f"alert set {secrets['alert_url']} --low-balance 2")
    wait_until(lambda: gateway.json("alert", "show")["delivered_at"])
    crash_during_a_request(gateway, vendor, secrets["keys"]["stalled"])
    fix_the_expiries(gateway)
    outputs = read_commands(gateway)
    tables = [name for (name,) in gateway.sql("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")]
    rows = {table: gateway.sql(f"SELECT COUNT(*) FROM {table}")[0][0] for table in tables}
    assert all(rows.values()) and not vendor.refusals, (rows, vendor.refusals)
    audit = gateway.sql("SELECT actor, action, subject, detail FROM audit_events ORDER BY id")
    save(gateway)
    write_json("secrets.json", secrets)
    write_json("expected.json", {"rows": rows, "audit": audit, **outputs})


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(contextlib.chdir(folder))  # so that the audit trail names no folder
        made = Gateway(folder, GATEWAY_WORKERS="1")
        stack.callback(made.kill)
        record(made, *map(stack.enter_context, (contextlib.closing(Vendor()), Epay(), Stripe(), Webhook())))
