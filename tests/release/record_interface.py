"""Writes data/interface.json. Run it on the release only, after record_installation."""

import tempfile

from . import installation, interface, write_json

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = interface.describe(installation.open_folder(folder))
    kept = {subject: sorted(names) for subject, names in found.items() if names or "required" not in subject}
    write_json("interface.json", dict(sorted(kept.items())))
