"""The short endurance run, and the benchmark's own judgement of an answer."""

from dataclasses import replace

import pytest

from benchmarks import replies
from benchmarks.endurance import run, summary
from benchmarks.endurance.checks import CHECKS
from benchmarks.load import Answer, Call
from benchmarks.script import FORMATS, Script

SCRIPT = Script(tag=7, deltas=3)


@pytest.mark.heavy
def test_the_ledger_is_right_after_crashes_and_outages(tmp_path):
    outcome = run.endure(tmp_path, run.SHORT, seed=1)
    print(summary.of(outcome))  # with the timings, which only the long run enforces
    assert len(outcome.receipts) >= run.SHORT.requests
    assert {promise: wrong[:5] for promise, check in CHECKS.items() if (wrong := list(check(outcome)))} == {}


@pytest.mark.parametrize("format", FORMATS)
def test_only_the_whole_stream_of_the_right_request_counts_as_right(format):
    def frames(script):
        reply = replies.WRITERS[format](script)
        return [
            replies.frame(payload) for payload in (*reply.opening, *map(reply.delta, script.pieces), *reply.closing)
        ]

    def is_right(chunks):
        return Answer(Call(format, "model", "key", SCRIPT, stream=True), 0, status=200, chunks=chunks).is_right

    whole = frames(SCRIPT)
    assert is_right(whole)
    assert not is_right(whole[:-1])
    assert not is_right([*whole[:-1], whole[-1][:-1]])
    assert not is_right([frame for frame in whole if b'"7.1 "' not in frame])
    assert not is_right([*whole[:-1], replies.frame(replies.failure(format)), whole[-1]])
    assert not is_right(frames(replace(SCRIPT, tag=14)))
