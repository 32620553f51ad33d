"""After changing a message, a failure here prints the entries to add to the .po file."""

import ast
import re

from babel.messages.extract import extract_from_dir

from gateway.console import language
from tests.support import ROOT

# Where the errors that a customer can meet on a page come from.
CUSTOMERS_MEET = (
    "console/**/*.py",
    "accounts/login.py",
    "accounts/keys.py",
    "accounts/users.py",
    "billing/money.py",
    "billing/typed.py",
    "billing/limits.py",
    "billing/rates.py",
    "billing/holds.py",
    "billing/reports.py",
    "billing/payments/checkout.py",
    "billing/payments/codes.py",
    "billing/payments/orders.py",
)


def page_messages():
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    options = {"**.html": {"silent": "false", "trimmed": "true"}}
    return {found[2] for found in extract_from_dir(ROOT / "gateway/console", methods, options)}


def template(node):
    """A string in the source as the catalog has it, or None if it is put together in another way."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if not isinstance(node, ast.JoinedStr):
        return None
    places = iter(range(10))
    return "".join(part.value if isinstance(part, ast.Constant) else f"{{{next(places)}}}" for part in node.values)


def error_messages(patterns):
    return {
        language.without_commands(text)
        for pattern in patterns
        for path in (ROOT / "gateway").glob(pattern)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and re.search("(Input|NotFound|Processor)Error$", ast.unparse(node.func))
        for text in map(template, node.args)
        if text
    }


def _translated(name):
    return {message.id: message.string for message in language.catalog(name) if message.id and message.string}


def test_every_message_of_the_pages_has_a_translation_and_none_is_left_over():
    wanted, known = page_messages(), _translated("pages").keys()
    assert len(wanted) > 300
    assert not wanted - known, "\n\n".join(f'msgid "{text}"\nmsgstr ""' for text in wanted - known)
    assert not known - wanted


def test_every_error_that_a_customer_meets_has_a_translation():
    wanted = error_messages(CUSTOMERS_MEET)
    missing = wanted - _translated("errors").keys()
    assert len(wanted) > 40
    assert not missing, "\n\n".join(f'msgid "{text}"\nmsgstr ""' for text in missing)


def test_translations_keep_their_placeholders():
    for name, placeholder in (("pages", r"%(?:\(\w+\)s)?|<[^>]*>"), ("errors", r"\{[^}]*\}")):
        for english, chinese in _translated(name).items():
            assert sorted(re.findall(placeholder, english)) == sorted(re.findall(placeholder, chinese)), english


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
        visitor.client.set_cookie("language", "zh", path="/console")
        page = visitor.get(path)
        assert page.status == 200 and page.tags[0][1]["lang"] == "zh-CN" and "Sign " not in page.text, path
