"""Storing a site's keys and redemption codes. Each is known by its digest, which no other can have."""

import time
from collections.abc import Mapping

from msgspec.structs import replace
from peewee import chunked

from gateway import store
from gateway.accounts import addresses
from gateway.billing import money
from gateway.billing.payments import codes
from gateway.importers.report import Progress, Report, Topic
from gateway.importers.site import Key, Site
from gateway.importers.writing import accounts, bulk, names
from gateway.importers.writing.accounts import PROGRESS_STEP
from gateway.importers.writing.records import Record, Records, state_of
from models import ApiKey, Code

KEYS, CODES = "keys", "codes"
_ID_LENGTH = 24  # of a digest


def add(
    site: Site,
    user_ids: Mapping[str, int],
    group_ids: Mapping[str, int],
    records: Records,
    report: Report,
    progress: Progress,
) -> None:
    known, new = records.of(KEYS), []
    taken = {digest for (digest,) in store.rows("SELECT digest FROM api_keys")}
    for key in site.keys:
        if before := known.pop(key.digest[:_ID_LENGTH], None):
            _catch_up(key, before, records, report)
        elif key.digest in taken or key.account not in user_ids:
            why = "another key here has the same text" if key.digest in taken else "its account is not here"
            report.note(Topic.SETTING, _title(key), why)
        else:
            taken.add(key.digest)
            new.append(key)
    read_accounts = set(user_ids.values())
    for old_id, before in known.items():
        row = ApiKey.get_or_none(ApiKey.id == before.new_id) if before.live else None
        if row and (site.has_accounts or row.user.id in read_accounts):
            ApiKey.update(enabled=False, revoked=True).where(ApiKey.id == row.id).execute()
            records.update(KEYS, old_id, before._replace(live=False))
            report.note(Topic.ENDED, f"key {row.hint} of {row.user.name}", "revoked")
    for step, batch in enumerate(chunked(new, PROGRESS_STEP)):
        ids = bulk.insert(ApiKey, (_row(key, user_ids, group_ids) for key in batch))
        made = zip(batch, ids, strict=True)
        records.add(KEYS, ((key.digest[:_ID_LENGTH], _record(key, key_id)) for key, key_id in made))
        progress(f"Stored {step * PROGRESS_STEP + len(batch):,} of {len(new):,} keys.")


def add_codes(site: Site, records: Records, report: Report) -> None:
    known, rows = records.of(CODES), {}
    taken = {digest for (digest,) in store.rows("SELECT digest FROM codes")}
    for code in site.codes:
        digest, hint = codes.digest_and_hint(code.text)
        if before := known.pop(digest[:_ID_LENGTH], None):
            records.compare(CODES, before, state_of(code.amount), f"code {hint}-...")
        elif digest in taken:
            report.note(Topic.SETTING, f"code {code.id} ({code.note})", "another code here has the same text")
        else:
            taken.add(digest)
            rows[digest[:_ID_LENGTH]] = {
                "kind": codes.CREDIT,
                "digest": digest,
                "hint": hint,
                "amount": code.amount,
                "note": names.printable(code.note) or None,
                "expires_at": code.expires_at,
            }
    made = zip(rows.items(), bulk.insert(Code, rows.values()), strict=True)
    records.add(CODES, ((old_id, Record(code_id, state_of(row["amount"]))) for (old_id, row), code_id in made))
    for old_id, before in known.items():
        if before.live and (row := Code.get_or_none(Code.id == before.new_id)):
            row.revoked = not row.used_at
            row.save()
            records.update(CODES, old_id, before._replace(live=False))
            if row.revoked:
                report.note(Topic.ENDED, f"code {row.hint}-...", "revoked")
            else:
                report.note(Topic.REDEEMED, f"code {row.hint}-...", f"${money.show(row.amount)}")


def _row(key: Key, user_ids: Mapping[str, int], group_ids: Mapping[str, int]) -> dict[str, object]:
    return accounts.spender_row(key, group_ids) | {
        "user": user_ids[key.account],
        "name": names.printable(key.name),
        "digest": key.digest,
        "hint": key.hint,
        "addresses": addresses.to_stored(key.addresses),
    }


def _catch_up(key: Key, before: Record, records: Records, report: Report) -> None:
    """Count what the key has spent at the old site since, and disable it if it has ended there."""
    now = _record(key, before.new_id)
    # A date that has not moved stops the key here by itself, unless the operator has since extended it.
    was_cut_short = now.state != before.state and key.expires_at is not None and key.expires_at <= time.time()
    if has_ended := before.live and (was_cut_short or not now.live):
        ApiKey.update(enabled=False).where(ApiKey.id == before.new_id).execute()
        report.note(Topic.ENDED, _title(key), "disabled")
    if (more := now.amount - before.amount) > 0:
        store.execute("UPDATE api_keys SET spent_total = spent_total + ? WHERE id = ?", (more, before.new_id))
    after = now._replace(live=False) if has_ended else before._replace(amount=now.amount)
    if after != before:
        records.update(KEYS, key.digest[:_ID_LENGTH], after)
    records.compare(KEYS, after, now.state, _title(key))


def _record(key: Key, key_id: int) -> Record:
    return Record(key_id, state_of(replace(key, spent=0)), key.spent, key.enabled)


def _title(key: Key) -> str:
    return f"key {key.hint} ({key.name})"
