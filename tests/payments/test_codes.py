import time

import pytest

from gateway import store
from gateway.accounts import users
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import money
from gateway.billing.payments import codes
from gateway.services import codes as code_service
from gateway.services.actors import SCRIPT


def test_a_code_works_once_however_it_is_typed(shop):
    ways = [
        str.lower,
        lambda code: f"  “{code.replace('-', ' ')}”\r\n",
        lambda code: code.replace("-", "").replace("0", "O").replace("1", "l"),
        lambda code: "".join(chr(ord(character) + 0xFEE0) for character in code),
        lambda code: code.replace("-", "\N{EN DASH}\N{ZERO WIDTH SPACE}"),
    ]
    made = [code for code in code_service.add(SCRIPT, money.parse(" $2.50 "), count=200) if "0" in code and "1" in code]
    for way, code in zip(ways, made, strict=False):
        assert code_service.redeem(SCRIPT, shop.user, way(code)) == 2_500_000_000
        with pytest.raises(InputError, match="has been used"):
            code_service.redeem(SCRIPT, shop.user, code)
    assert shop.balance() == "12.5"


def test_commands_make_list_redeem_and_revoke_codes_and_store_none(shop):
    used, revoked, left = shop.gateway.run("code", "add", "5", "--count", "3", "--note", "launch").split()
    shop.gateway.run("code", "redeem", "ann", *used.split("-"))
    shop.gateway.run("code", "remove", revoked)
    listed = [(code["state"], code["used_by"], code["note"]) for code in shop.gateway.json("code", "list")]
    assert listed == [("unused", None, "launch"), ("revoked", None, "launch"), ("used", "ann", "launch")]
    assert "revoked" in shop.gateway.invoke("code", "redeem", "ann", revoked).output
    assert "has been used" in shop.gateway.invoke("code", "remove", used).output
    assert shop.gateway.json("code", "show", left)["amount"] == shop.balance() == "5"
    stored = str([shop.gateway.sql(f"SELECT * FROM {table}") for table in ("codes", "audit_events")])
    assert not [code for code in (used, revoked, left) if code[-5:] in stored]
    for bad in ([], ["0"], ["5", "--count", "1001"], ["5", "--days", "nan"], ["5", "--days", "0"]):
        assert shop.gateway.invoke("code", "add", *bad).exit_code == 1


def test_a_code_expires(shop, monkeypatch):
    (code,), then = code_service.add(SCRIPT, money.parse("5"), days=1), time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: then)
    with pytest.raises(InputError, match="expired"):
        code_service.redeem(SCRIPT, shop.user, code)


def test_wrong_guesses_are_rationed_and_right_ones_neither_count_nor_reset_them(shop):
    made = code_service.add(SCRIPT, money.parse("1"), count=code_service.MAX_GUESSES + 1)
    for guess in range(code_service.MAX_GUESSES):
        code_service.redeem(SCRIPT, shop.user, made.pop())
        with pytest.raises(InputError, match="not valid"):
            code_service.redeem(SCRIPT, shop.user, str(guess))  # an id is no way in
    with pytest.raises(InputError, match="Try again in"):
        code_service.redeem(SCRIPT, shop.user, made[0])
    assert code_service.redeem(SCRIPT, users.add("bob").id, made[0]) == 10**9


def test_an_invitation_is_spent_with_the_sign_up_or_not_at_all(shop):
    def sign_up(name, typed, then=lambda: None):
        store.write(lambda: (codes.spend(codes.INVITATION, typed, users.add(name).id), then()))

    invitation, (credit,) = (
        shop.gateway.run("code", "add", "3", "--invitation"),
        code_service.add(SCRIPT, money.parse("3")),
    )
    with pytest.raises(InputError, match="an invitation"):
        code_service.redeem(SCRIPT, shop.user, invitation)
    with pytest.raises(InputError, match="for credit"):
        sign_up("bob", credit)
    with pytest.raises(ZeroDivisionError):
        sign_up("bob", invitation, lambda: 1 / 0)
    sign_up("bob", invitation)
    assert users.find("bob").balance == 3 * 10**9
    with pytest.raises(InputError, match="has been used"):
        sign_up("eve", invitation)
    with pytest.raises(NotFoundError):
        users.find("eve")
