"""A browser without scripts, and a gateway with something on every page."""

import html
import itertools
import re
from html.parser import HTMLParser

from gateway import web
from gateway.console import site
from tests.support import CHAT, Error, Gateway, Turn, Usage, hello

PASSWORD = "correct horse"
HOSTILE = "=1+<script>alert(1)</script>\"'{{7*7}}%s"
VENDOR_KEY = "vendor-secret-0123456789-abcdef"
_numbers = itertools.count(1)


class Page(HTMLParser):
    """`forms` holds each POST form's action, and the values that a browser would send."""

    def __init__(self, response):
        super().__init__()
        self.status, self.headers, self.html = response.status_code, response.headers, response.text
        self.forms, self.tags, self._fields, self._open = [], [], {}, None
        self.feed(self.html)
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())
        self.problem = html.unescape("".join(re.findall(r'role="alert">(.*?)</div>', self.html, re.S)))

    def handle_starttag(self, tag, pairs):
        given = dict(pairs)
        self.tags.append((tag, given))
        if tag == "form":
            self._fields = {}
            self.forms += [(given["action"], self._fields)] if given.get("method") == "post" else []
        elif tag in ("select", "textarea"):
            self._open = tag, given["name"]
            self._fields |= {given["name"]: ""} if tag == "textarea" else {}
        elif tag == "option" and self._open and ("selected" in given or self._open[1] not in self._fields):
            self._fields[self._open[1]] = given.get("value")
        elif tag == "input" and "name" in given:
            ticks = given.get("type") in ("checkbox", "radio")
            self._fields |= (
                {} if ticks and "checked" not in given else {given["name"]: given.get("value", "on" * ticks)}
            )

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self._fields[self._open[1]] += data

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    def form(self, ending):
        return next((action, fields) for action, fields in self.forms if action.endswith(ending))


class Visitor:
    def __init__(self, app, language="en"):
        self.client, number = app.test_client(), next(_numbers)
        address = f"10.0.{number // 256}.{number % 256}"
        self.client.environ_base |= {"REMOTE_ADDR": address, "HTTP_ACCEPT_LANGUAGE": language}

    def get(self, path, follow=True):
        return Page(self.client.get(path, follow_redirects=follow))

    def post(self, path, fields, follow=True):
        return Page(self.client.post(path, data=fields, follow_redirects=follow))

    def send(self, page, ending, **changes):
        """Fills in the page's form whose action has this ending. None unticks a box."""
        action, fields = (self.get(page) if isinstance(page, str) else page).form(ending)
        return self.post(action, {name: value for name, value in (fields | changes).items() if value is not None})

    def sign_in(self, name, password=PASSWORD):
        return self.send("/console", "/sign-in", name=name, password=password)

    @property
    def signed_in(self):
        return self.get("/console/account", follow=False).status == 200

    @property
    def token(self):
        return self.get("/console").forms[0][1]["csrf_token"]


class World:
    """Every name in it is hostile. `ids` fills any rule of the URL map with rows of the customer's."""

    def __init__(self, folder, **settings):
        self.gateway = Gateway(folder, **settings)
        self.run = self.gateway.run
        self.app = web.create_app(self.gateway.open(), timed_jobs=False)
        self.link = re.search(r"/console/setup\S+", (self.gateway.data_dir / "first-start.txt").read_text())[0]

    def populate(self, vendor, epay):
        self.admin = self.visitor()
        self.admin.send(self.link, "/setup", password=PASSWORD)
        self.name, self.model = f"{HOSTILE} customer", f"{HOSTILE} model"
        self.run("provider", "add", HOSTILE, "--base-url", vendor.url(), "--key", VENDOR_KEY)
        prices = "--input-price=3", "--output-price=15", "--upstream-cost=input=1.11 output=2.22"
        self.run("model", "add", self.model, "--provider", HOSTILE, "--upstream-model=deepseek-v4-pro", *prices)
        self.run("group", "add", HOSTILE)
        self.run("site", "set", "--public-prices")
        self.run("alert", "set", vendor.origin + "/secret-hook")
        self.run("code", "add", "5", "--note", HOSTILE)
        epay.set_up(self.gateway)
        self.customer = self.user(self.name, "--credit", "10", "--group", HOSTILE)[1]
        self.key = self.run("key", "add", self.name, "--name", HOSTILE)
        self.run("credit", "add", self.name, "1", "--note", HOSTILE)
        self.run("order", "add", self.name, "10", "--via", "epay")
        vendor.reply(Error(400, HOSTILE), Turn("Hi", usage=Usage(1000, 200)))
        self.failed, paid = (self.call(self.key, self.model).headers["X-Request-Id"] for _ in range(2))
        [(user_id, key_id)] = self.gateway.sql("SELECT user_id, id FROM api_keys WHERE name = ?", HOSTILE)
        self.run("plan", "add", HOSTILE, "--price=5", "--days=30", "--allowance=5h=1", "--models", HOSTILE)
        self.run("plan", "grant", self.name, HOSTILE)
        self.ids = dict.fromkeys(("plan_id", "subscription_id", "provider_id", "model_id", "target_id", "code_id"), 1)
        self.ids |= {"user_id": user_id, "key_id": key_id, "request_id": paid, "group_id": 1}
        self.ids |= {"order_id": self.gateway.json("order", "list")[0]["id"], "filename": "console.css"}
        return self

    def visitor(self, language="en"):
        return Visitor(self.app, language)

    def user(self, name=None, *options, language="en"):
        """A new account's name, and a visitor who is signed in to it."""
        name, visitor = name or f"visitor{next(_numbers)}", self.visitor(language)
        self.run("user", "add", name, *options)
        self.run("admin", "password", name, "--password", PASSWORD)
        visitor.sign_in(name)
        return name, visitor

    def call(self, key, model):
        body = hello(CHAT) | {"model": model}
        return self.app.test_client().post("/v1/chat/completions", json=body, headers={"x-api-key": key}, buffered=True)

    def routes(self):
        """The method, path and rule of everything that the console serves."""
        return [
            (method, re.sub(r"<(?:\w+:)?(\w+)>", lambda part: str(self.ids[part[1]]), rule.rule), rule)
            for rule in site.create(self.gateway.open()).url_map.iter_rules()
            for method in rule.methods - {"HEAD", "OPTIONS"}
        ]

    def pages(self):
        skipped = ("static", "export", "prefer")
        return [path for method, path, rule in self.routes() if method == "GET" and not rule.endpoint.endswith(skipped)]

    def state(self):
        """All that a form could change."""
        tables = "users api_keys providers provider_keys mappings mapping_targets prefix_rules settings orders codes"
        tables += " plans subscriptions"
        return {name: sorted(self.gateway.sql(f"SELECT * FROM {name}"), key=str) for name in tables.split()}
