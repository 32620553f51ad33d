import pytest

from tests.support import CHAT


def test_a_server_with_the_wrong_secret_stops_and_says_why(site, vendor):
    site.route(vendor, CHAT)
    site.settings |= {"GATEWAY_SECRET_KEY": "another-secret-0123456789", "GATEWAY_WORKERS": "1"}
    with pytest.raises(AssertionError, match="GATEWAY_SECRET_KEY is not this database's secret"):
        site.start()
    assert "Traceback" not in site.log() and "another-secret" not in site.log()


def test_without_its_secret_the_books_open_but_no_key_is_written_and_no_new_secret_is_made(site, vendor):
    route = site.route(vendor, CHAT)
    (site.data_dir / "secret").unlink()
    assert "secret is missing" in site.refusal("deploy", "check")
    assert "secret is missing" in site.refusal("provider", "add", "new", "--base-url", vendor.url(), "--key", "k" * 20)
    assert route.balance() == 100
    assert not (site.data_dir / "secret").exists()


def test_the_secret_may_move_from_its_file_to_the_environment(site, vendor):
    site.route(vendor, CHAT)
    site.settings["GATEWAY_SECRET_KEY"] = (site.data_dir / "secret").read_text().replace("\n", "\r\n")
    (site.data_dir / "secret").unlink()
    site.run("doctor", "--offline")


def test_a_lost_secret_can_be_given_up_at_the_price_of_what_it_encrypted(site, vendor):
    route = site.route(vendor, CHAT)
    site.run("payment", "set", "epay", "--url", vendor.url(), "--merchant", "1", "--key", "merchant-key", "--rate", "7")
    assert "nothing to reset" in site.refusal("secret", "reset", "--yes")
    (site.data_dir / "secret").unlink()
    assert "Aborted" in site.refusal("secret", "reset", input="n\n")
    lost = site.run("secret", "reset", "--yes")
    assert route.provider in lost and "payment_epay" in lost
    site.run("doctor", "--offline")
    assert (route.balance(), site.json("provider", "show", route.provider)["keys"]) == (100, [])
