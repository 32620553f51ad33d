"""After changing a message, a failure here prints the entries to add to the .po file."""

import json
import re
from collections import defaultdict

from babel.messages.extract import extract_from_dir

from gateway.base.messages import Message, term, to_stored
from gateway.console import language
from tests.console.messages import placeholders, uses
from tests.support import ROOT


def page_messages():
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    options = {"**.html": {"silent": "false", "trimmed": "true"}}
    return {found[2] for found in extract_from_dir(ROOT / "gateway/console", methods, options)}


def _translated(name):
    return {message.id: message.string for message in language.catalog(name) if message.id and message.string}


def test_every_message_of_the_pages_has_a_translation_and_none_is_left_over():
    wanted, known = page_messages(), _translated("pages").keys()
    assert len(wanted) > 300
    assert not wanted - known, "\n\n".join(f'msgid "{text}"\nmsgstr ""' for text in wanted - known)
    assert not known - wanted


def _chinese_by_code():
    return [(entry.id, entry.string) for entries in language.message_catalogs() for entry in entries if entry.id]


def _codes_with_several(pairs):
    texts = defaultdict(set)
    for code, text in pairs:
        texts[code].add(text)
    return {code: found for code, found in texts.items() if code and len(found) > 1}


def test_every_message_has_a_literal_code_and_template():
    assert len(uses()) > 200
    assert not [use.place for use in uses() if not (use.code and use.template)]


def test_every_message_is_given_the_parameters_that_its_template_names():
    checked = [use for use in uses() if use.template and use.params]
    assert not [use.place for use in checked if not placeholders(use.template) <= use.params]


def test_a_code_has_one_template_in_each_language():
    assert not _codes_with_several((use.code, use.template) for use in uses())
    assert not _codes_with_several(_chinese_by_code())


def test_every_message_that_a_page_can_show_has_a_translation_and_none_is_left_over():
    known = {code for code, chinese in _chinese_by_code() if chinese}
    missing = {use.code: use.template for use in uses() if use.code and use.on_pages and use.code not in known}
    assert not missing, "\n\n".join(f'# {text}\nmsgid "{code}"\nmsgstr ""' for code, text in missing.items())
    assert not known - {use.code for use in uses()}


def test_translations_keep_their_placeholders():
    in_pages = re.compile(r"%(?:\(\w+\)s)?|<[^>]*>")
    for english, chinese in _translated("pages").items():
        assert sorted(in_pages.findall(english)) == sorted(in_pages.findall(chinese)), english
    templates = {use.code: use.template for use in uses() if use.template}
    for code, chinese in _chinese_by_code():
        assert code not in templates or placeholders(chinese) == placeholders(templates[code]), code


def test_the_browsers_language_is_used_until_the_visitor_chooses(world):
    visitor = world.visitor("fr;q=0.9,zh-CN;q=0.8,en;q=0.7")
    assert "登录" in visitor.get("/console").text
    page = visitor.get("/console/prefer?language=en&theme=dark&next=/console/sign-up")
    assert "Sign-up is closed" in page.text and page.tags[0] == ("html", {"lang": "en", "data-theme": "dark"})


def test_errors_from_below_come_in_chinese_with_their_variable_parts(world):
    _, customer = world.user(language="zh")
    assert customer.send("/console/top-up", "/order", amount="-1").problem == "金额不能为负数。"
    assert customer.send("/console/keys", "/new", daily_spend="-1").problem == "每日消费上限不能为负数。"
    assert world.visitor("zh").sign_in("owner", "wrong").problem == "用户名或密码错误。"


def test_every_page_renders_in_chinese(world):
    for path in world.pages():
        visitor = world.admin if "/admin" in path else world.customer
        visitor.client.set_cookie("language", "zh")
        page = visitor.get(path)
        assert page.status == 200 and page.tags[0][1]["lang"] == "zh-CN" and "Sign " not in page.text, path


def test_a_users_text_that_looks_like_a_message_stays_as_it_is(world):
    name, customer = world.user(None, "--credit", "1", language="zh")
    world.run("credit", "add", name, "1", "--note", "The period ends before it begins.")
    customer.send("/console/top-up", "/code", code=(code := world.run("code", "add", "1")))
    statement = customer.get("/console/top-up").text
    assert "The period ends before it begins." in statement
    assert "初始额度" in statement and f"兑换码 {code[:5]}-..." in statement
    notes = [entry["note"] for entry in world.gateway.json("ledger", "list", name)]
    assert notes == [f"code {code[:5]}-...", "The period ends before it begins.", "opening balance"]


def _in_chinese(world, path):
    world.admin.client.set_cookie("language", "zh", path="/console")
    return world.admin.get(f"/console/admin{path}").text


def test_an_orders_history_is_translated_and_so_is_a_line_that_was_stored_without_a_code(world):
    world.run("order", "add", world.name, "10", "--via", "epay")
    order_id = world.gateway.json("order", "list")[0]["id"]
    world.run("order", "mark-paid", order_id, "--note", "seen {0}")
    assert "管理员手动标记：seen {0}" in _in_chinese(world, f"/orders/{order_id}")
    history = world.gateway.json("order", "show", order_id)["history"]
    assert history[-1].keys() == {"at", "event", "detail", "times"}
    older = {"expires_at": 1, "history": [line | {"at": 1} for line in history]}
    world.gateway.sql("UPDATE orders SET details = ? WHERE id = ?", json.dumps(older), order_id)
    assert "管理员手动标记：seen {0}" in _in_chinese(world, f"/orders/{order_id}")


def test_a_logged_attempt_is_translated_by_its_stored_code_which_no_json_shows(world):
    error = Message("The {what} cannot be negative.", code="negative_amount", what=term("amount"))
    attempt = {"model": "m", "kind": "server", "error": str(error)}
    stored = json.dumps([attempt | {"error_message": to_stored(error)}])
    world.gateway.sql("UPDATE request_log SET attempts = ? WHERE id = ?", stored, world.failed)
    assert "金额不能为负数。" in _in_chinese(world, f"/requests/{world.failed}")
    shown = world.gateway.json("log", "show", world.failed)
    assert shown["attempts"] == [attempt] and "error_message" not in shown


def test_a_refusal_in_the_request_log_is_all_in_chinese(world):
    key = world.run("key", "add", world.name, "--daily-spend", "0.000001")
    refused = world.call(key, world.model)
    assert "daily spend limit" in refused.json["error"]["message"]
    shown = _in_chinese(world, f"/requests/{refused.headers['X-Request-Id']}")
    assert "每日消费" in shown and "spend limit" not in shown and "该key" not in shown
