import time

import pytest

from tests.console.visitor import PASSWORD, World


def test_the_first_start_link_creates_one_administrator_and_reaches_no_log(tmp_path, caplog):
    fresh = World(tmp_path, GATEWAY_PUBLIC_URL="https://gateway.example")
    visitor, late = fresh.visitor(), fresh.visitor()
    assert "first-start.txt" in caplog.text and fresh.link.partition("=")[2] not in caplog.text
    for path in ("/console", "/console/"):
        page = visitor.get(path, follow=False)
        assert (page.status, page.forms[0][0]) == (200, "/console/sign-in")
    cookie = fresh.visitor().get("/console").headers["Set-Cookie"]
    assert {"Secure", "HttpOnly", "SameSite=Lax", "Path=/console"} <= set(cookie.split("; "))
    assert "wrong" in visitor.sign_in("owner", "").problem
    assert not visitor.get("/console/setup?key=guess").forms

    opened_earlier = late.get(fresh.link)
    assert "8 to 256" in visitor.send(fresh.link, "/setup", password="short").problem
    assert "Dashboard" in visitor.send(fresh.link, "/setup", password=PASSWORD).text
    assert "has been used" in late.send(opened_earlier, "/setup", name="second", password=PASSWORD).problem
    [(name, hashed)] = fresh.gateway.sql("SELECT name, password_hash FROM users WHERE is_admin")
    assert name == "owner" and PASSWORD not in hashed


def test_cookies_are_not_secure_on_plain_http(world):
    assert "Secure" not in world.visitor().get("/console").headers["Set-Cookie"]


def test_a_new_link_ends_the_last_and_expires(world, monkeypatch):
    first, second = (world.run("admin", "link").removeprefix(world.gateway.url) for _ in range(2))
    visitor = world.visitor()
    assert not visitor.get(first).forms
    assert "already exists" in visitor.send(second, "/setup", name=world.name, password=PASSWORD).problem
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert not visitor.get(second).forms


def test_a_name_and_password_work_as_pasted(world):
    name, visitor = world.user()[0], world.visitor()
    visitor.sign_in(f" {name.upper()} ", f"{PASSWORD}\r\n")
    assert visitor.signed_in


def test_an_unknown_name_and_a_wrong_password_get_the_same_answer(world):
    pages = [world.visitor().sign_in(name, "not the password") for name in ("owner", "nobody", "\x00")]
    assert {(page.status, page.problem) for page in pages} == {(400, "The name or the password is wrong.")}


@pytest.mark.parametrize(
    ("wish", "goal"),
    [
        ("/console/requests?model=a", "/console/requests?model=a"),
        *((wish, "/console") for wish in ("//evil.example", "https://evil.example", "/console/../x", "/console\n/x")),
    ],
)
def test_signing_in_leads_only_into_the_console(world, wish, goal):
    visitor = world.visitor()
    fields = {"csrf_token": visitor.token, "name": "owner", "password": PASSWORD, "next": wish}
    assert visitor.post("/console/sign-in", fields, follow=False).headers["Location"] == goal


def test_guessing_is_throttled_without_locking_the_owner_out(world):
    name, guesser, owner = world.user()[0], world.visitor(), world.visitor()
    assert [guesser.sign_in(name, "a wrong guess").status for _ in range(11)] == [400] * 10 + [429]
    page = guesser.sign_in(name)
    assert (page.status, guesser.signed_in) == (429, False) and 0 < int(page.headers["Retry-After"]) <= 900
    owner.sign_in(name)
    assert owner.signed_in


def test_guesses_from_many_addresses_are_throttled_until_the_password_is_reset(world):
    name = world.user()[0]
    for _ in range(10):
        guesser = world.visitor()
        page = guesser.get("/console")
        assert {guesser.send(page, "/sign-in", name=name, password="a wrong guess").status for _ in range(10)} == {400}
    assert world.visitor().sign_in(name).status == 429
    assert world.visitor().sign_in(name, world.run("admin", "password", name)).status == 200


def test_changing_the_password_ends_the_other_logins(world):
    (name, here), there = world.user(), world.visitor()
    there.sign_in(name)
    change = {"password": "a new password"}
    assert "current password" in here.send("/console/account", "/password", current="wrong", **change).problem
    assert there.signed_in
    here.send("/console/account", "/password", current=PASSWORD, **change)
    assert (here.signed_in, there.signed_in) == (True, False)
    assert there.sign_in(name).status == 400 and there.sign_in(name, "a new password").status == 200
    here.send("/console/account", "/logins")
    assert (here.signed_in, there.signed_in) == (True, False)
    here.send("/console/account", "/sign-out")
    assert not here.signed_in


def test_signing_out_ends_a_copy_of_that_login_but_no_other(world):
    (name, here), there, thief = world.user(), world.visitor(), world.visitor()
    there.sign_in(name)
    thief.client.set_cookie("gateway_login", here.client.get_cookie("gateway_login", path="/console").value)
    assert thief.signed_in
    here.send("/console/account", "/sign-out")
    assert (here.signed_in, thief.signed_in, there.signed_in) == (False, False, True)


@pytest.mark.parametrize("command", ["admin password {}", "user set {} --disable", "user remove {}"])
def test_a_command_ends_a_login(world, command):
    name, visitor = world.user()
    assert visitor.signed_in
    world.run(*command.format(name).split())
    world.user()  # who may be given the removed user's id
    assert not visitor.signed_in


def test_sign_up_is_closed_then_by_invitation_then_open(world):
    visitor, fields = world.visitor(), {"name": "newcomer", "password": PASSWORD}
    assert not visitor.get("/console/sign-up").forms
    assert "closed" in visitor.post("/console/sign-up", {"csrf_token": visitor.token, **fields}).problem

    world.run("admin", "sign-up", "invitation")
    code = world.run("code", "add", "3", "--invitation")
    refused = visitor.send("/console/sign-up", "/sign-up", **fields, invitation="WRONG")
    assert "not valid" in refused.problem and refused.form("/sign-up")[1]["name"] == "newcomer"
    assert "$3.00" in visitor.send(refused, "/sign-up", **fields, invitation=f" {code.lower()} ").text
    again = world.visitor().send("/console/sign-up", "/sign-up", name="second", password=PASSWORD, invitation=code)
    assert "has been used" in again.problem

    world.admin.send("/console/admin/settings", "/site", mode="open")
    other = world.visitor()
    assert "already exists" in other.send("/console/sign-up", "/sign-up", name="NEWCOMER", password=PASSWORD).problem
    other.send("/console/sign-up", "/sign-up", name="second", password=PASSWORD, is_admin="on", unlimited="on")
    account = world.gateway.json("user", "show", "second")
    assert other.signed_in and (account["is_admin"], account["unlimited"], account["balance"]) == (False, False, "0")
