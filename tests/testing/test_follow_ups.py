"""`ctx.client` under `run_job` and `LocalScheduler`."""

import logging
import subprocess
import sys
from dataclasses import dataclass

import pytest

from milvaion_worker import InvalidRequestError, JobRef, Status
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.jobs import hang, succeed
from tests.support.rest import LATE
from tests.support.waiting import DEADLINE

MAIL = JobRef("MailJob", worker_id="mailer")

pytestmark = pytest.mark.parametrize("version", [LATE])


@dataclass
class Order:
    cents: int


@pytest.fixture(autouse=True)
def worker(make_worker, api):
    """It knows a real server, which no test here may reach."""
    worker = make_worker(max_parallel_jobs=4, api_url=api.url)
    worker.add_job("StepJob", succeed)
    yield worker
    assert api.calls == []


@pytest.mark.parametrize("isolated", [False, True])
def test_run_job_lists_the_dispatches_and_runs_none(worker, isolated):
    @worker.job("OrderJob")
    async def order(ctx):
        with pytest.raises(InvalidRequestError, match="Did you mean 'StepJob'"):
            ctx.client.dispatch("StepJbo")
        ctx.client.dispatch("stepjob", Order(5), delay=60, max_attempts=2)
        await ctx.async_client.dispatch(MAIL, [1], expires=60)
        outcome = ctx.client.dispatch("StepJob").wait(DEADLINE)
        return [outcome.status.name, outcome.error]

    attempt = run_job(worker, "OrderJob", isolated=isolated)

    assert attempt.dispatched == [("StepJob", {"cents": 5}), ("MailJob", [1]), ("StepJob", None)]
    assert attempt.result[0] == "SKIPPED"
    assert "run_job runs no follow-up" in attempt.result[1]


@pytest.mark.parametrize("isolated", [False, True])
def test_drain_waits_for_follow_ups_and_skips_those_of_another_worker(worker, isolated, caplog):
    caplog.set_level(logging.DEBUG)

    @worker.job("CountJob")
    def count(ctx, left: int):
        return (ctx.client.dispatch(count, left - 1, delay=0.01) if left else mail(ctx)).id

    def mail(ctx):
        return ctx.client.dispatch(MAIL, delay=3600)

    with LocalScheduler(worker, isolated=isolated) as scheduler:
        run = scheduler.dispatch(count, 3)
        scheduler.drain(DEADLINE)

        assert scheduler.stats().completed == 4
        for _ in range(4):
            run = scheduler.get_run(run.wait(0).result)
        assert run.status() is Status.SKIPPED
        assert "for the worker 'mailer'" in run.wait(0).error
    assert not [record for record in caplog.records if record.name.startswith("http")]


def test_drain_names_what_is_left(worker, waiter):
    worker.add_job("HangJob", hang)
    worker.add_job("DrainJob", lambda ctx: scheduler.drain(), max_retries=0)
    scheduler = LocalScheduler(worker)
    with scheduler:
        assert "wait for itself" in scheduler.dispatch("DrainJob").wait(DEADLINE).error
        waiter.until(scheduler.dispatch("HangJob").logs, "the job to start")
        for _ in range(2):
            scheduler.dispatch("StepJob", delay=3600)

        with pytest.raises(TimeoutError, match="1 HangJob RUNNING, 2 StepJob QUEUED"):
            scheduler.drain(0.01)

    with pytest.raises(RuntimeError, match="has stopped"):
        scheduler.drain()


def test_a_spawned_job_dispatches_locally_and_a_plain_one_loads_no_httpx(api, tmp_path):
    (tmp_path / "app.py").write_text(f"""
import sys
from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.testing import LocalScheduler, run_job

worker = Worker(WorkerOptions(worker_id="shop", api_url={api.url!r}))
worker.add_job("OrderJob", lambda ctx: ctx.client.dispatch("MailJob", 7).id, isolation="spawn")
worker.add_job("MailJob", lambda ctx: ctx.data)

if __name__ == "__main__":
    print(run_job(worker, "MailJob", 1).result, "httpx" in sys.modules)
    print(*run_job(worker, "OrderJob", isolated=True).dispatched[0])
    with LocalScheduler(worker) as scheduler:
        print(scheduler.get_run(scheduler.dispatch("OrderJob").wait().result).wait().result)
""")

    done = subprocess.run(
        [sys.executable, tmp_path / "app.py"], capture_output=True, text=True, timeout=DEADLINE
    )

    assert (done.stdout, done.stderr) == ("1 False\nMailJob 7\n7\n", "")
