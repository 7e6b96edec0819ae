import asyncio
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from milvaion_worker import (
    ConfigurationError,
    Defer,
    InvalidRequestError,
    JobRef,
    PermanentJobError,
    RetryAfter,
    Status,
    UnexpectedReplyError,
)
from milvaion_worker.testing import AttemptResult, run_job

LATER = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("in_async_test", [False, True])
def test_it_runs_here_unless_isolated_also_inside_an_async_test(worker, isolated, in_async_test):
    @worker.job("PidJob")
    async def pid(ctx):
        await asyncio.sleep(0)
        ctx.log("ran")
        return os.getpid()

    def run():
        return run_job(worker, "PidJob", isolated=isolated)

    async def async_test():
        return run()

    attempt = asyncio.run(async_test()) if in_async_test else run()

    assert attempt.status is Status.COMPLETED
    assert (attempt.result != os.getpid()) == isolated
    assert attempt.logs[0].message == "ran"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError(), (Status.FAILED, True, None, False)),
        (SystemExit(0), (Status.FAILED, True, None, False)),
        (asyncio.CancelledError(), (Status.FAILED, True, None, False)),
        (PermanentJobError(), (Status.FAILED, False, None, True)),
        (RetryAfter(LATER), (Status.FAILED, False, LATER, False)),
        (Defer(LATER), (Status.RUNNING, True, None, False)),
    ],
)
def test_it_says_what_would_happen_next(worker, error, expected):
    @worker.job("RaiseJob")
    def handler(ctx):
        raise error

    got = run_job(worker, "RaiseJob")

    assert (got.status, got.retry_in is not None, got.retry_after, got.dead_lettered) == expected


@pytest.mark.parametrize("kind", [KeyboardInterrupt, pytest.fail.Exception])
def test_ctrl_c_and_pytests_own_verdicts_reach_the_test(worker, kind):
    @worker.job("RaiseJob")
    async def handler(ctx):
        raise kind("stop")

    with pytest.raises(kind):
        run_job(worker, "RaiseJob")


def test_a_breakpoint_stops_in_the_handler(worker, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: sys._getframe(1).f_code.co_name)

    @worker.job("DebugJob")
    def debugged(ctx):
        return breakpoint()

    assert run_job(worker, "DebugJob").result == "debugged"


def test_an_isolated_crash_is_an_outcome(worker):
    worker.add_job("CrashJob", lambda ctx: os._exit(7))

    assert "exited with code 7" in run_job(worker, "CrashJob", isolated=True).error


def test_it_warms_up_once_and_suggests_the_nearest_name(worker):
    loaded = []
    worker.warm_up(lambda: loaded.append("model"))
    worker.add_job("PredictJob", lambda ctx: loaded)

    with pytest.raises(ConfigurationError, match="Did you mean 'PredictJob'"):
        run_job(worker, "PredcitJob")
    assert run_job(worker, "predictjob").result == ["model"]


@dataclass
class Order:
    cents: int


def test_given_a_handler_or_a_ref_it_checks_the_data_and_types_the_result(worker):
    @worker.job("DoubleJob")
    def double(ctx, order: Order) -> Order:
        return Order(2 * order.cents)

    @worker.job("CodeJob")
    def code(ctx):
        return "12"

    assert run_job(worker, double, Order(2)).result == Order(4)
    assert run_job(worker, "DoubleJob", Order(2)).result == {"cents": 4}
    for job in ("CodeJob", code, JobRef("CodeJob", result=str)):
        assert run_job(worker, name=job).result == "12"
    with pytest.raises(InvalidRequestError, match="does not fit DoubleJob"):
        run_job(worker, double, {"cents": 2, "colour": "red"})
    with pytest.raises(UnexpectedReplyError, match="does not have the type"):
        run_job(worker, JobRef("CodeJob", result=Order))


def test_a_result_can_be_built_without_dispatches():
    unset = dict.fromkeys(("result", "error", "retry_in", "retry_after"))

    assert (
        AttemptResult(status=Status.FAILED, logs=[], dead_lettered=True, **unset).dispatched == []
    )
