"""What a handler sees of checkpoints and progress."""

import os
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import numpy as np
import pytest

from milvaion_worker import Defer, Status
from milvaion_worker.protocol import limits
from milvaion_worker.testing import LocalScheduler, run_job


@dataclass
class Cursor:
    day: date
    row: int


def containing_itself():
    secret = ["secret"]
    secret.append(secret)
    return secret


@pytest.mark.parametrize("isolated", [False, True])
def test_an_attempt_starts_from_a_checkpoint_and_returns_the_last(worker, isolated):
    @worker.job("ImportJob")
    def import_rows(ctx):
        for row in range(ctx.checkpoint + 1, 20_001):
            ctx.progress(row, 50_000, "rows")
            ctx.save_checkpoint(row)
        raise ConnectionError

    attempt = run_job(worker, "ImportJob", checkpoint=100, isolated=isolated)

    assert (attempt.status, attempt.checkpoint) == (Status.FAILED, 20_000)
    assert attempt.progress == (20_000, 50_000, "rows")
    shown = [line.data["Done"] for line in attempt.logs if line.category == "Progress"]
    assert shown[0] == 101
    assert len(shown) < 1000


def test_a_job_that_saves_nothing_keeps_what_it_was_given(worker):
    worker.add_job("IdleJob", lambda ctx: [ctx.checkpoint, ctx.is_draining])

    assert run_job(worker, "IdleJob").result == [None, False]
    attempt = run_job(worker, "IdleJob", checkpoint={"page": 2})
    assert (attempt.checkpoint, attempt.progress) == ({"page": 2}, None)


@pytest.mark.parametrize(
    ("value", "as_json"),
    [
        ((1, 2**70), [1, 2**70]),
        (Cursor(date(2026, 1, 2), np.int64(3)), {"day": "2026-01-02", "row": 3}),
        ({1: Decimal("0.10"), None: 0}, {"1": "0.10", "null": 0}),
        (os.fsdecode(b"caf\xe9\0"), "caf\udce9\0"),
    ],
    ids=["tuple", "dataclass", "keys", "file name"],
)
def test_a_checkpoint_reads_the_same_in_this_attempt_as_in_the_next(worker, value, as_json):
    seen = []

    @worker.job("ImportJob")
    def import_rows(ctx):
        ctx.save_checkpoint(value)
        seen.append(ctx.checkpoint)

    assert [run_job(worker, "ImportJob").checkpoint] == seen == [as_json]


def test_changing_a_value_after_it_was_saved_changes_no_checkpoint(worker):
    @worker.job("ImportJob")
    def import_rows(ctx):
        ctx.save_checkpoint([])
        ctx.save_checkpoint(pages := [1])
        pages.append(2)
        ctx.checkpoint.append(3)
        return ctx.checkpoint

    attempt = run_job(worker, "ImportJob")

    assert attempt.result == attempt.checkpoint == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.save_checkpoint("secret" * 20_000), "120,002 bytes of JSON, where the"),
        (lambda ctx: ctx.save_checkpoint({"secret": object()}), "JSON has no form for object"),
        (lambda ctx: ctx.save_checkpoint(containing_itself()), "contains itself"),
        (lambda ctx: ctx.progress(float("nan")), "`done` to be from 0"),
        (lambda ctx: ctx.progress(10**400), "`done` to be from 0"),
        (lambda ctx: ctx.progress(1, -1), "Pass None if the total is not known"),
        (lambda ctx: ctx.progress(1, "secret"), "a number as `total`, not str"),
    ],
)
def test_an_unfit_argument_is_refused_without_being_quoted(worker, call, message):
    worker.add_job("ImportJob", call)

    attempt = run_job(worker, "ImportJob", checkpoint=7)

    headline = attempt.error.partition("\n")[0]
    assert message in headline
    assert "secret" not in headline
    assert (attempt.checkpoint, attempt.progress) == (7, None)


def test_progress_takes_any_number_and_gets_past_a_full_log(worker, monkeypatch):
    monkeypatch.setattr(limits, "LOG_ENTRIES_PER_ATTEMPT", 1)

    @worker.job("ImportJob")
    def import_rows(ctx):
        ctx.log("first")
        ctx.log("dropped")
        ctx.progress(np.float32(0.5), 0)
        ctx.progress(np.int64(3), Decimal("4.5"), "x" * 100_000)

    done, total, message = run_job(worker, "ImportJob").progress

    assert (done, type(done), total) == (3, int, 4.5)
    assert len(message) <= limits.PROGRESS_CHARACTERS


def test_a_hook_can_still_set_attributes_of_these_names(worker):
    @worker.around_job
    def decorate(ctx):
        ctx.checkpoint, ctx.progress, ctx.is_draining = "a", "b", "c"
        yield

    worker.add_job("OldJob", lambda ctx: ctx.checkpoint + ctx.progress + ctx.is_draining)

    assert run_job(worker, "OldJob").result == "abc"


def test_the_last_checkpoint_is_sent_at_once_if_no_thread_can_start(worker, monkeypatch):
    def refuse(timer):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Timer, "start", refuse)
    worker.add_job("ImportJob", lambda ctx: [ctx.save_checkpoint(row) for row in range(3)])

    attempt = run_job(worker, "ImportJob")

    assert (attempt.status, attempt.checkpoint) == (Status.COMPLETED, 2)


@pytest.mark.parametrize("isolated", [False, True])
def test_the_local_scheduler_keeps_each_runs_checkpoint(worker, isolated):
    @worker.job("ImportJob", jobs_per_process=0)
    def import_rows(ctx):
        if ctx.checkpoint == 2:
            return ctx.retry_count
        ctx.save_checkpoint((ctx.checkpoint or 0) + 1)
        raise Defer(0) if ctx.checkpoint == 1 else ConnectionError

    with LocalScheduler(worker, isolated=isolated, skip_waits=True) as scheduler:
        assert [scheduler.dispatch("ImportJob").wait(30).result for _ in range(2)] == [1, 1]
