"""Nothing that the release offered to operators, scripts and clients has gone. Additions are fine."""

import pytest

from . import installation, interface, read_json

RELEASE = read_json("interface.json")


def test_no_command_option_route_setting_field_header_or_metric_has_gone(tmp_path):
    offered, gone = interface.describe(installation.open_folder(tmp_path)), []
    for subject, names in RELEASE.items():
        if subject.startswith("required by"):
            continue
        if subject not in offered:
            gone.append(subject)
        elif missing := set(names) - offered[subject]:
            gone.append(f"{subject}: {', '.join(sorted(missing))}")
    if gone:
        pytest.fail("These have gone:\n" + "\n".join(gone), pytrace=False)


def test_no_command_of_the_release_requires_more_than_it_did():
    added = {
        subject: more
        for subject, names in interface.commands()
        if subject.startswith("required by") and subject.replace("required by", "command") in RELEASE
        if (more := names - set(RELEASE.get(subject, ())))
    }
    assert not added
