import re
import time

from tests.console.visitor import PASSWORD

NEW = "a chosen password"


def _link(world, name, *options):
    return world.run("admin", "password-link", name, *options).removeprefix(world.gateway.url)


def test_a_link_from_the_users_page_sets_the_password_once_and_ends_other_logins(world):
    (name, earlier), visitor, late = world.user(), world.visitor(), world.visitor()
    page = world.admin.send(f"/console/admin/users/{world.gateway.json('user', 'show', name)['id']}", "/password-link")
    link = re.search(r"/console/password\?key=[\w-]+", page.html)[0]
    assert earlier.signed_in
    opened = late.get(link)
    refused = visitor.send(link, "/password", password="short")
    assert "8 to 256" in refused.problem and name in refused.html
    assert "Overview" in visitor.send(refused, "/password", password=NEW).text
    assert "has been used" in late.send(opened, "/password", password="another password").problem
    assert (earlier.signed_in, late.signed_in, late.get(link).forms) == (False, False, [])
    assert [late.sign_in(name, password).status for password in (PASSWORD, NEW)] == [400, 200]
    assert link.partition("=")[2] not in str(world.state()) + str(world.gateway.sql("SELECT * FROM audit_events"))


def test_a_link_ends_with_the_next_link_a_new_password_a_disabling_or_its_time(world, monkeypatch):
    name, visitor = world.user()[0], world.visitor()
    for commands in (
        ["admin password-link {}"],
        ["admin password {}"],
        ["user set {} --disable", "user set {} --enable"],
    ):
        link = _link(world, name)
        assert visitor.get(link).forms
        for command in commands:
            world.run(*command.format(name).split())
        assert not visitor.get(link).forms, commands
    link, later = _link(world, name, "--days", "1"), time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: later)
    assert not visitor.get(link).forms
    assert "at most 365" in world.gateway.refusal("admin", "password-link", name, "--days", "nan")


def test_the_admin_api_makes_a_link_for_an_account_with_no_password(world):
    world.run("user", "add", "imported")
    headers = {"x-api-key": world.run("admin", "token")}
    reply = world.app.test_client().post("/admin/users/imported/password-link", json={"days": 30}, headers=headers)
    visitor = world.visitor()
    visitor.send(reply.json["url"].removeprefix(world.gateway.url), "/password", password=NEW)
    assert "imported" in visitor.get("/console/account").text


def test_a_second_tab_signs_in_but_a_form_of_an_earlier_login_is_refused(world):
    (name, _), (other, _), visitor = world.user(), world.user(), world.visitor()
    first, second, third = (visitor.get("/console") for _ in range(3))
    visitor.send(first, "/sign-in", name=name, password=PASSWORD)
    keys = visitor.get("/console/keys")
    assert other in visitor.send(second, "/sign-in", name=other, password=PASSWORD).text
    refused = visitor.send(keys, "/new")
    assert "signed in or out since" in refused.problem and "cookies" not in refused.problem
    visitor.send("/console/account", "/sign-out")
    assert name in visitor.send(third, "/sign-in", name=name, password=PASSWORD).text
    assert "cookies are blocked" in world.visitor().send(third, "/sign-in", name=name, password=PASSWORD).problem
