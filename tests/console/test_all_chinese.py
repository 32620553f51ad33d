"""A Chinese page has no English in it but vendors' own words: not in its own text, and not in any error."""

import json
import re
from functools import partial
from string import Formatter

import pytest

from gateway.base.errors import InputError
from gateway.base.messages import Message, as_message, to_stored
from gateway.clients import client_settings
from gateway.console import audit_words, language, site
from gateway.console.plain_errors import PlainErrors
from gateway.routing import flags
from gateway.routing.catalog import refresh
from tests.console.messages import SOURCE, placeholders, uses
from tests.console.sentences import VALUE, english_in, sentences
from tests.console.visitor import HOSTILE, Page
from tests.release import read_json
from tests.support import CHAT, Error, Raw, hello

_CHINESE = re.compile("[\u4e00-\u9fff]")


@pytest.fixture
def explain(world):
    with site.create(world.gateway.open()).test_request_context(headers={"Accept-Language": "zh"}):
        yield language.explain


def _words(world, path, visitor=None):
    """What a page in Chinese says, with its hints and confirmations, less code and the names that the test chose."""
    visitor = visitor or world.admin
    visitor.client.set_cookie("language", "zh")
    with visitor.client.get(path, follow_redirects=True) as reply:
        assert reply.status_code == 200, path
        reply.text = re.sub(r"<(pre|code|textarea|datalist)\b.*?</\1>", "|", reply.text, flags=re.S)
        page = Page(reply)
    spoken = ("placeholder", "aria-label", "title", "data-confirm")
    texts = [*re.split(r"<[^>]*>", page.html), *(given.get(name) or "" for _, given in page.tags for name in spoken)]
    return " | ".join(text.strip() for text in texts if text.strip() and "alert(1)" not in text)


def _sample(use):
    numbers = {name for _, name, spec, _ in Formatter().parse(use.template) if spec}
    params = {name: 1234 if name in numbers else VALUE for name in placeholders(use.template)}
    return Message(use.template, code=use.code, **params)


def test_the_check_tells_english_from_names():
    assert english_in("密钥 is 无效") and english_in("Invalid key") and english_in("出错：request failed")
    assert not english_in("Claude Code 的 tool_choice 须为 auto，见 /v1/models 和 `gateway admin link`")


def test_every_error_code_is_all_chinese_as_made_and_as_stored(explain):
    messages = [_sample(use) for use in uses() if use.on_pages]
    assert len(messages) > 200
    for message in messages:
        stored = as_message(str(message), json.loads(json.dumps(to_stored(message))))
        assert explain(stored) == explain(message) and not english_in(explain(message)), message.code


def test_every_error_without_a_code_is_all_chinese(explain):
    """A failure prints the entries to add to translations/plain/requests.zh.po."""
    assert len(sentences()) > 100
    missing = {}
    for text, place in sentences().items():
        shown = [explain(text), explain(f"tools: {text}")]
        if not any(_CHINESE.search(one) and not english_in(one) for one in shown):
            missing[text] = place
    assert not missing, "\n\n".join(f'# {at}\nmsgid "{text}"\nmsgstr ""' for text, at in missing.items())


def test_a_plain_errors_translation_names_only_parts_that_its_english_has():
    for entry in (entry for entries in language.message_catalogs("plain") for entry in entries if entry.id):
        assert entry.string and placeholders(entry.string) <= placeholders(entry.id), entry.id


def test_names_and_vendors_words_are_left_as_they_are(explain):
    for said in ("This key is not valid.", "messages: text content blocks must be non-empty", "{0} {x}: %s\n"):
        assert explain(said) == said
    assert explain("The provider of key failed: Overloaded") == "key 的供应商出错：Overloaded"
    assert PlainErrors(language.message_catalogs("plain")).translate("a: " * 5000) == "a: " * 5000


@pytest.mark.parametrize(
    "stored",
    [
        "This key's daily spend limit of $1 has $0 left, and this request needs at least $0.01. It resets at 2027.",
        "This account has reached its limit of 60 requests per minute. Try again shortly.",
        "The provider of m failed: it answered with a redirect (302), which is never followed",
        "Not enough credit: the balance is $0 and this request needs at least $0.00028295. Add credit to go on.",
    ],
)
def test_a_row_that_the_release_logged_is_shown_in_chinese(world, stored):
    world.gateway.sql("UPDATE request_log SET error = ?, error_message = NULL WHERE id = ?", stored, world.failed)
    assert not english_in(_words(world, f"/console/requests/{world.failed}", world.customer))


def test_the_alerts_that_the_release_stored_are_shown_in_chinese(world):
    release = read_json("expected.json")
    alerts = {alert["id"]: alert | {"at": 1, "seen_at": 1} for alert in release["alert show"]["alerts"]}
    state = {"alerts": alerts, "error": "it answered with status 500"}
    world.gateway.sql("UPDATE settings SET value = ? WHERE name = 'alerts_state'", json.dumps(state))
    shown = _words(world, "/console/admin/settings/alerts")
    assert "已暂停使用" in shown and "状态码 500" in shown and not english_in(shown)


def test_refused_and_failed_requests_are_shown_in_chinese(world):
    def logged(**sent):
        headers = {"x-api-key": world.key, "Content-Type": "application/json"}
        reply = world.app.test_client().post("/v1/chat/completions", headers=headers, buffered=True, **sent)
        assert reply.status_code >= 400
        return _words(world, f"/console/admin/requests/{reply.headers['X-Request-Id']}")

    body = hello(CHAT) | {"model": world.model}
    for change in ({"messages": []}, {"max_tokens": "many"}, {"service_tier": "priority"}, {"modalities": ["audio"]}):
        assert not english_in(logged(json=body | change)), change
    for raw in (b"{", b"{no}", b"[]", b'{"model": "\xff"}'):
        assert not english_in(logged(data=raw)), raw
    world.vendor.reply(Error(400, "The vendor said this"))
    assert set(english_in(logged(json=body))) == {"The vendor", "said this"}
    world.vendor.always(lambda request: Raw({"choices": []}))
    assert not english_in(logged(json=body))


def test_no_page_has_english_of_its_own(world):
    world.run(
        "model",
        "add",
        "m1",
        "--provider",
        HOSTILE,
        "--upstream-model=deepseek-v4-pro",
        "--input-price=1",
        "--output-price=2",
    )
    world.run("site", "set", "--currency=CNY", "--currency-rate=7.2", "--time-zone=Asia/Shanghai")
    world.run("model", "set", "m1", "--time-prices=Mon-Fri 01:00-04:00=2; Sat,Sun 00:00-08:00=0.5")
    clients = [f"/console/connect?client={name}" for name in client_settings.CLIENTS]
    found = {}
    for path in [*world.pages(), *clients, "/console/admin/routing?model=absent", "/console/top-up?charges=1"]:
        shown = _words(world, path, world.admin if "/admin" in path else world.customer)
        if english := english_in(shown):
            found[path] = sorted(set(english))
    assert not found, "\n".join(f"{path}: {english}" for path, english in found.items())


def test_what_a_library_says_inside_our_error_is_in_chinese(explain, tmp_path):
    (page := tmp_path / "page.html").write_text("<html>")
    (listing := tmp_path / "list.json").write_text("[]")
    attempts = [partial(refresh.refresh, str(path)) for path in (page, listing, tmp_path, tmp_path / "absent")]
    attempts += [partial(flags.apply, "{}", change) for change in ({"max_stops": "many"}, {"thinking": ["often"]})]
    for attempt in attempts:
        with pytest.raises(InputError) as refused:
            attempt()
        assert not english_in(explain(refused.value.message)), explain(refused.value.message)


def _audited_actions():
    """The literal that follows the actor in each call that writes an entry."""
    call = re.compile(r'\b(?:record|_record|_change|_\w+_password)\(\s*(?:Actor\(.*?\)|\w+),\s*f?"([a-z][a-z -]*[a-z])')
    return {action for path in SOURCE.rglob("*.py") for action in call.findall(path.read_text())}


def test_every_action_of_the_audit_trail_is_all_chinese(explain):
    """A failure names the actions whose words translations/audit.zh.po lacks."""
    actions = _audited_actions() | {action for _, action, *_ in read_json("expected.json")["audit"]}
    assert len(actions) > 50
    assert not [action for action in actions if re.search(r"\b[a-z]", audit_words.action(action))]


def test_the_audit_trail_shows_a_change_in_chinese_and_finds_it_by_the_words_shown(world):
    world.run("site", "set", "--time-zone=none", "--public-prices")
    world.run("site", "set", "--time-zone=Asia/Tokyo", "--no-public-prices")
    found = _words(world, "/console/admin/audit?search=时区+公开价格表")
    assert "设置 · 修改" in found and "时区: 无 → | Asia/Tokyo" in found and "公开价格表: 开 → | 关" in found
    assert "供应商 · 添加" not in found
    world.run("site", "set", "--public-prices")
