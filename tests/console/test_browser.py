"""From the first start to an itemised bill, in Chromium, with no terminal."""

import re

import pytest

from tests.console.visitor import PASSWORD, VENDOR_KEY
from tests.support import CHAT, MESSAGES, Raw, Turn, Usage, post
from tests.support.processors import Epay

pytestmark = pytest.mark.heavy
_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def _press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def _fill(place, **values):
    for name, value in values.items():
        place.locator(f"[name={name}]").first.fill(value)


def _first_link(gateway):
    return gateway.url + re.search(r"/console/setup\S+", (gateway.data_dir / "first-start.txt").read_text())[0]


def test_from_the_first_start_to_an_itemised_bill(start_gateway, vendor, new_page):
    from playwright.sync_api import expect

    gateway, operator = start_gateway(), new_page(locale="en")
    operator.goto(link := _first_link(gateway))
    _fill(operator, password=PASSWORD)
    _press(operator, "Create and sign in")

    _press(operator, "Add a provider", "link")
    _fill(operator, name="vendor", base_url="no address", keys=f"{VENDOR_KEY}\n")
    _press(operator, "Add the provider")
    expect(operator.get_by_role("alert")).to_contain_text("must begin with http")
    _fill(operator, base_url=vendor.url(CHAT))  # the key is still in its box
    _press(operator, "Add the provider")
    vendor.reply(Raw({"data": [{"id": "deepseek-v4-pro"}, {"id": "unwanted"}]}))
    _press(operator, "Choose models")
    operator.get_by_label("Filter").fill("DEEP")
    operator.get_by_label("All that are shown").check()
    _press(operator, "Add the ticked models")
    _press(operator, "deepseek-v4-pro", "link")
    _fill(operator, input_price="$3", output_price="15", cache_read_price="0.30")
    _press(operator, "Save the target")
    expect(operator.get_by_role("status")).to_have_text("Saved.")
    _press(operator, "Providers", "link")
    _press(operator, "vendor", "link")
    _press(operator, "Test the keys")
    expect(operator.locator("#tested .badge")).to_have_text("OK")

    _press(operator, "Settings", "link")
    operator.locator("[name=mode]").select_option("open")
    _press(operator, "Save")
    expect(operator.get_by_role("status")).to_have_text("Saved.")
    with Epay() as epay:
        _press(operator, "Payments", "link")
        _fill(operator.locator("#epay"), url=f"{epay.url}/shop", merchant=epay.merchant, key=epay.key, rate="7.2")
        _press(operator.locator("#epay"), "Save")
        _press(operator, "Test the callback")
        expect(operator.get_by_role("status")).to_contain_text("leads to this gateway")

        # The customer has a phone, reads Chinese and likes the dark.
        customer = new_page(locale="zh-CN", color_scheme="dark", viewport={"width": 375, "height": 740})
        customer.goto(f"{gateway.url}/console")
        _press(customer, "注册账户", "link")
        _fill(customer, name="小明", password=PASSWORD)
        _press(customer, "注册账户")
        _press(customer, "增加额度", "link")
        _press(customer, "$20")
        _press(customer, "继续")
        _press(customer, "支付 144.00 CNY")
        _press(customer, "Pay")
        expect(customer.locator(".notice.good")).to_contain_text("$20.00")

    _press(customer, "菜单")
    _press(customer, "API 密钥", "link")
    _press(customer, "创建密钥")
    key = customer.locator("#shown-once pre").inner_text()
    customer.locator("#shown-once form button").click()
    expect(customer.locator("pre").first).to_contain_text(f"ANTHROPIC_AUTH_TOKEN={key}")
    _press(customer, "curl")
    expect(customer.locator("#client")).to_contain_text(re.compile(f"curl .*{key}", re.S))
    customer.goto(f"{gateway.url}/console/keys")
    expect(customer.locator("tbody tr")).to_have_count(1)
    assert key not in customer.content()

    vendor.reply(Turn("Hello.", usage=Usage(1000, 200, cache_read=5000)))
    assert post(MESSAGES, gateway.url, key, "deepseek-v4-pro").ok
    _press(customer, "菜单")
    _press(customer, "请求", "link")
    customer.locator("tbody a").click()
    expect(customer.locator("#bill tbody tr, #bill tfoot tr")).to_have_text(
        ["输入 1,000 × $3.00 $0.003", "缓存读取 5,000 × $0.30 $0.0015", "输出 200 × $15.00 $0.003", "扣费 $0.0075"],
        use_inner_text=True,
    )
    assert customer.evaluate(_OVERFLOW) == 0

    _press(operator, "Dashboard", "link")
    expect(operator.locator(".chart canvas")).to_have_count(6)
    expect(operator.locator(".stats")).to_contain_text("$0.0075")
    expect(operator.locator(".stats")).to_be_in_viewport(ratio=1)
    assert [model["name"] for model in gateway.json("model", "list")] == ["deepseek-v4-pro"]
    assert gateway.json("user", "show", "小明")["balance"] == "19.9925"
    gateway.run("ledger", "verify")
    assert link.partition("=")[2] not in gateway.log() and "Traceback" not in gateway.log()


def test_secure_cookies_still_work_on_loopback(start_gateway, new_page):
    gateway, page = (
        start_gateway(GATEWAY_PUBLIC_URL="https://gateway.example", GATEWAY_WORKERS=1),
        new_page(locale="en"),
    )
    page.goto(_first_link(gateway))
    _fill(page, password=PASSWORD)
    _press(page, "Create and sign in")
    page.get_by_role("heading", name="Dashboard").wait_for()
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
