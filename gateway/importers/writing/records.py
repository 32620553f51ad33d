"""What earlier imports made of a site, so that nothing is carried twice, even after it has been removed here."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from gateway import store
from gateway.importers.report import Report, Topic
from gateway.importers.site import Site
from gateway.importers.writing import bulk
from models import ImportedRow, ImportedSite

_MARKS = 500  # that are kept of each end of a site's
_SELECT = "SELECT old_id, new_id, state, amount, live FROM imported_rows WHERE site_id = ? AND kind = ?"
_UPDATE = """UPDATE imported_rows SET new_id = ?, state = ?, amount = ?, live = ?
             WHERE site_id = ? AND kind = ? AND old_id = ?"""


class Record(NamedTuple):
    """One thing as the old site had it when it was last carried."""

    new_id: int
    state: str = ""  # a digest of its settings
    amount: int = 0  # an account's balance, or what a key or a subscription had used
    live: bool = True


class Records:
    """What earlier imports carried from one site, which is known again by any secret that it had.

    Use it inside the import's transaction.
    """

    def __init__(self, site: Site, report: Report) -> None:
        marks, self._report = set(site.marks or [site.program]), report
        earlier = next((row for row in ImportedSite.select() if not marks.isdisjoint(json.loads(row.marks))), None)
        self.is_new = self.has_changed = earlier is None
        self._site = earlier or ImportedSite(program=site.program)
        self._site.marks = json.dumps(list(dict.fromkeys(site.marks[:_MARKS] + site.marks[-_MARKS:])) or [site.program])
        self._site.save()

    def of(self, kind: str) -> dict[str, Record]:
        """The records of one kind, by the old site's ids."""
        return {old_id: Record(*rest) for old_id, *rest in store.rows(_SELECT, (self._site.id, kind))}

    def add(self, kind: str, made: Iterable[tuple[str, Record]]) -> None:
        def rows() -> Iterator[dict[str, object]]:
            for old_id, record in made:
                self.has_changed = True
                self._report.carried[kind] += 1
                yield {"site": self._site.id, "kind": kind, "old_id": old_id, **record._asdict()}

        bulk.insert(ImportedRow, rows())

    def update(self, kind: str, old_id: str, record: Record) -> None:
        self.has_changed = True
        self._report.updated[kind] += 1
        store.execute(_UPDATE, (*record[:3], bool(record.live), self._site.id, kind, old_id))

    def compare(self, kind: str, record: Record, state: str, title: str) -> None:
        """Count a thing that was carried before, and report it if its settings have changed since."""
        self._report.known[kind] += 1
        if state != record.state:
            self._report.note(Topic.CHANGED, title, "its settings")


def state_of(*settings: object) -> str:
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:12]
