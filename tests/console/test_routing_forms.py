"""The forms for providers and models: what they record, and how they explain themselves in Chinese."""

from gateway.accounts import audit

ADMIN = "/console/admin"


def newest():
    (event,) = audit.newest(1)
    return event.action, event.subject, event.detail


def test_a_form_records_only_the_settings_that_it_changed(world):
    page = world.admin.send(f"{ADMIN}/providers/new", "/new", name="hub", base_url="http://127.0.0.1:9", keys="k")
    assert newest() == ("provider add", "hub", "base_url; keys")
    page = world.admin.send(page, "/settings", preset="groq", input_price="$1.50", headers="X-A: hidden")
    assert newest() == ("provider set", "hub", "preset=groq; input_price=1.5; headers")
    world.admin.send(page, "/settings")
    assert newest() == ("provider set", "hub", "")
    fields = {"name": "vectors", "provider": "hub", "kind": "embedding", "context_window": "1.5m"}
    world.admin.send(f"{ADMIN}/models/new", "/new", **fields)
    assert newest() == ("model add", "vectors", "provider=hub; context_window=1500000; kind=embedding")


def test_a_route_and_a_refusal_are_explained_in_chinese(world):
    world.run("provider", "add", "far", "--base-url", "http://127.0.0.1:9/anthropic", "--key", "k")
    world.run("model", "add", "lost", "--provider", "far", "--format", "openai_chat")
    world.run("model", "alias", "nick", "lost")
    world.admin.client.set_cookie("language", "zh", path="/console")
    text = world.admin.get(f"{ADMIN}/routing?search=nick").text
    refused = world.admin.send(f"{ADMIN}/models/new", "/new", name="n", weight="0")
    world.admin.client.delete_cookie("language", path="/console")
    assert "nick 与模型 nick 同名（lost 的别名）" in text
    assert "供应商 far 没有 openai_chat 端点" in text and "gateway provider set" not in text
    assert refused.problem == "权重必须在 1 到 1,000,000 之间。"


def test_a_refused_hint_is_shown_and_can_be_sent_again(world):
    page = world.admin.send(f"{ADMIN}/providers/new", "/new", name="picky", base_url="http://127.0.0.1:9", keys="k")
    insert = """INSERT INTO refused_hints (provider_id, model, format, hint, request_id)
                SELECT id, '<b>m', 'openai_chat', ?, 'req_1' FROM providers WHERE name = 'picky'"""
    for hint in ("seed", "top_k"):
        world.gateway.sql(insert, hint)
    page = world.admin.send(page, "/settings")
    assert "Refused hints" in page.text and "top_k" in page.text and "<b>m" not in page.html
    page = world.admin.send(page, "/hints/clear", hint_model="<b>m", hint_name="top_k")
    assert newest() == ("provider hint clear", "picky", "model=<b>m; hint=top_k; count=1") and "top_k" not in page.text
    assert "Refused hints" not in world.admin.send(page, "/hints/clear").text
