"""Adding, testing and changing a cloud in the console and through the admin API."""

from functools import partial

import pytest

from tests.clouds.hosts import API_KEY, PROJECT, Azure, Bedrock, Mantle, Vertex, key_file
from tests.console.test_browser import Person, _claim, _first_link

NEW = "/console/admin/providers/new"
# The fields that an operator fills in, and a model to test with.
ACCOUNTS = {
    Azure: ({"preset": "azure", "tenant": "contoso.example", "api_version": "2024-10-21"}, "my-deployment"),
    Bedrock: ({"preset": "bedrock", "region": "us-east-1"}, ""),
    Mantle: ({"preset": "bedrock-mantle", "region": "us-east-1"}, ""),
    Vertex: ({"preset": "vertex", "region": "us-east5", "project": PROJECT}, ""),
}


def settings_of(cloud):
    """With the scripted cloud's addresses, and its own kind of key."""
    token_url = {} if isinstance(cloud, Bedrock) else {"token_url": f"{cloud.origin}/token"}
    return ACCOUNTS[type(cloud)][0] | token_url | {"base_url": cloud.origin}, list(cloud.keys.values())[-1]


@pytest.mark.parametrize("kind", ACCOUNTS)
def test_the_console_adds_a_cloud_with_its_own_fields_and_tests_it(world, new_cloud, kind):
    cloud = new_cloud(kind)
    settings, key = settings_of(cloud)
    assert settings.keys() <= world.admin.get(NEW).form("/new")[1].keys()
    page = world.admin.send(NEW, "/new", keys=key.replace("\n", "\r\n"), **settings)
    own = {"region", "project", "tenant", "api_version", "token_url"}
    shown = page.form("/settings")[1]
    assert {name: shown[name] for name in own & shown.keys()} == {
        name: settings[name] for name in own & settings.keys()
    }
    tested = world.admin.send(page, "/test", model=ACCOUNTS[kind][1])
    assert ('<span class="badge good">OK' in tested.html, len(cloud.calls)) == (True, 1)
    assert "PRIVATE KEY" not in tested.html and key.rpartition(":")[2] not in tested.html


@pytest.mark.parametrize("kind", ACCOUNTS)
def test_the_admin_api_adds_a_cloud_and_tests_it(world, new_cloud, kind):
    cloud = new_cloud(kind)
    settings, key = settings_of(cloud)
    name = f"api-{kind.__name__}"
    post = partial(world.app.test_client().post, headers={"Authorization": f"Bearer {world.run('admin', 'token')}"})
    assert settings.items() <= post("/admin/providers", json={"name": name, "keys": [key], **settings}).json.items()
    [result] = post(f"/admin/providers/{name}/test", json={"model": ACCOUNTS[kind][1]}).json["data"]
    assert (result["ok"], len(cloud.calls)) == (True, 1)


def test_a_base_url_follows_the_region_until_one_is_typed(world):
    def saved(**changes):
        nonlocal page
        page = world.admin.send(page, "/settings", **changes)
        return page.problem or page.form("/settings")[1]["base_url"]

    page = world.admin.send(NEW, "/new", preset="bedrock", name="moving", region=" US-East-1 ", keys=API_KEY)
    assert saved(region="eu-west-1") == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    assert saved(base_url="http://127.0.0.1:9") == saved(region="us-west-2") == "http://127.0.0.1:9"
    assert saved(base_url="") == "https://bedrock-runtime.us-west-2.amazonaws.com"


@pytest.mark.parametrize(
    ("fields", "english", "chinese"),
    [
        ({"preset": "bedrock"}, "This cloud needs its region.", "这家云需要填写区域。"),
        ({"preset": "bedrock", "region": "a.example/"}, "The region is not valid.", "区域无效。"),
        ({"preset": "bedrock", "region": "us-east-1", "tenant": "a"}, "has no tenant", "没有租户"),
        ({"preset": "azure"}, "needs the base URL", "接口地址"),
        ({"preset": "vertex", "token_url": "ftp://a"}, "token URL", "令牌地址"),
        ({"preset": "vertex", "keys": '{"type": "external_account"}'}, "type service_account", "service_account 类型"),
        ({"preset": "vertex", "keys": '{"type": "service_acc'}, "its whole JSON", "完整的 JSON"),
    ],
)
def test_a_wrong_field_is_named_in_both_languages_and_nothing_is_stored(world, fields, english, chinese):
    before, fields = world.state(), {"name": "wrong", "keys": API_KEY} | fields
    assert english in world.admin.send(NEW, "/new", **fields).problem
    world.admin.client.set_cookie("language", "zh", path="/console")
    problem = world.admin.send(NEW, "/new", **fields).problem
    world.admin.client.delete_cookie("language", path="/console")
    assert (chinese in problem, world.state()) == (True, before)


def test_the_lists_of_betas_and_fields_are_edited_in_place_and_concern_only_claude(world, vertex):
    def flags():
        return world.gateway.json("provider", "show", "lists")["flags"]

    page = world.admin.send(NEW, "/new", name="lists", keys=key_file(), **settings_of(vertex)[0])
    built_in = page.form("/settings")[1]
    assert "context-1m, " in built_in["betas"] and "max_tokens, " in built_in["body_fields"]
    page = world.admin.send(page, "/settings")
    assert flags() == {}
    longer = built_in["body_fields"] + "\r\nnew_field"
    page = world.admin.send(page, "/settings", betas="X-New, context-1m", body_fields=longer, flags="top_k=off")
    assert (flags()["betas"], flags()["body_fields"][-2:]) == (["x-new", "context-1m"], ["output_config", "new_field"])
    world.run("model", "add", "gemini-3-flash", "--provider=lists", "--input-price=1", "--output-price=1")
    assert world.call(world.key, "gemini-3-flash").status_code == 200
    assert vertex.calls[-1].json["contents"]
    page = world.admin.send(page, "/settings", betas="", body_fields=" ")
    assert (flags(), page.form("/settings")[1]["betas"]) == ({"top_k": False}, built_in["betas"])


def test_a_model_s_form_offers_converse(world, bedrock):
    world.admin.send(NEW, "/new", name="aws", keys=API_KEY, **settings_of(bedrock)[0])
    form = world.admin.get("/console/admin/models/new")
    assert ("option", {"value": "bedrock_converse"}) in form.tags
    fields = {"name": "us.anthropic.claude-haiku-4-5", "input_price": "1", "output_price": "1"}
    world.admin.send(form, "/new", provider="aws", format="bedrock_converse", **fields)
    assert world.call(world.key, fields["name"]).status_code == 200
    assert bedrock.calls[-1].path.endswith("/converse")


@pytest.mark.heavy
def test_a_browser_shows_each_cloud_s_fields_and_reads_a_key_file(start_gateway, new_page, vertex, tmp_path):
    gateway, operator = start_gateway(GATEWAY_WORKERS="1"), Person(new_page, "zh-CN", 375)
    _claim(operator, _first_link(gateway))
    page = operator.page
    page.goto(gateway.url + NEW)
    for preset, own in {
        "groq": [],
        "azure": ["tenant", "api_version", "token_url"],
        "vertex": ["region", "project", "token_url"],
    }.items():
        page.select_option("[name=preset]", preset)
        shown = page.locator("[data-presets] input:visible").all()
        assert [field.get_attribute("name") for field in shown] == own
        operator.fill(**dict.fromkeys(own[:1], "us-east5"))  # Azure's tenant must not be sent for Vertex
    (tmp_path / "key.json").write_text(key_file())
    page.set_input_files("[type=file]", tmp_path / "key.json")
    page.wait_for_function("() => document.querySelector('[name=keys]').value")
    operator.fill(base_url=vertex.origin, token_url=f"{vertex.origin}/token")
    operator.press("Add the provider")
    operator.press("Test the keys")
    operator.sees("#tested .badge", "OK")
    operator.look()
