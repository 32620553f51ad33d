"""Lists of any length as CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from flask import Response

from gateway.base import spreadsheets, tasks
from gateway.console import pages

BATCH = 500
Fetch = Callable[..., Sequence[Mapping[str, Any]]]


def csv_file(name: str, columns: tuple[str, ...], fetch: Fetch) -> Response:
    """A list as a CSV download. `fetch` takes a `limit`, and as `before` the id of the last row that it gave."""
    fetch(limit=1, before=None)  # a bad filter is refused before the download begins
    headers = {"Content-Disposition": f"attachment; filename={name}.csv"}
    return Response(_batches(columns, fetch), mimetype="text/csv", headers=headers)


def _batches(columns: tuple[str, ...], fetch: Fetch) -> Iterator[str]:
    """The file's text in batches, so that an export of any size holds little memory and no long read."""

    def batch(before: Any) -> tuple[str, Any]:
        rows = fetch(limit=BATCH, before=before)
        text = _csv([spreadsheets.escape_formula(row.get(name)) for name in columns] for row in rows)
        return text, rows[-1]["id"] if len(rows) == BATCH else None

    yield "\ufeff" + _csv([columns])  # without the mark, Excel misreads Chinese
    before = None
    while True:
        with pages.THREADS:
            text, before = tasks.offload(partial(batch, before))
        yield text
        if before is None:
            return


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()
