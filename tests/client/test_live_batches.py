"""Batches whose runs reach a real worker."""

import pytest

from milvaion_worker import Status
from tests.support.jobs import hang
from tests.support.messages import Kind
from tests.support.rest import MAY
from tests.support.waiting import DEADLINE

pytestmark = [pytest.mark.parametrize("version", [MAY]), pytest.mark.late_broker]


def app(worker):
    @worker.job("SquareJob")
    def square(ctx, number: int) -> int:
        return number**2

    @worker.job("FanOutJob")
    def fan_out(ctx):
        return [each.result for each in ctx.client.dispatch_many(square, range(20)).wait()]

    @worker.job("AsyncFanOutJob")
    async def async_fan_out(ctx):
        batch = await ctx.async_client.dispatch_many(square, range(20))
        return [each.result for each in await batch.wait()]

    worker.add_job("HangJob", hang)
    worker.add_job("BlockJob", lambda ctx: ctx.client.dispatch_many("HangJob", [1]).wait())


def test_jobs_fan_out_and_a_batch_is_cancelled(api, scheduler, live_client, start_worker, waiter):
    worker = start_worker(app, max_parallel_jobs=4, **api.options)
    scheduler.wait_for(Kind.REGISTRATION)

    for run in [live_client.dispatch(name) for name in ("FanOutJob", "AsyncFanOutJob")]:
        assert run.wait(DEADLINE).result == [number**2 for number in range(20)]
    assert len(live_client.runs("squarejob", Status.COMPLETED)) == 40
    assert "HTTP Request" not in worker.output

    batch = live_client.dispatch_many("HangJob", range(3))
    waiter.until(lambda: batch.counts() == {Status.RUNNING: 3}, "all to run")
    assert batch.cancel() is True
    assert {each.status for each in batch.wait(DEADLINE)} == {Status.CANCELLED}

    blocked = live_client.dispatch("BlockJob")
    waiter.until(lambda: any("deadlock" in line.message for line in blocked.logs()), "a warning")
