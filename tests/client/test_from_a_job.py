"""`ctx.client`, and the warnings that a job gets about its calls."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from milvaion_worker import JobRef, Status
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.jobs import hang
from tests.support.messages import Kind
from tests.support.rest import LATE
from tests.support.waiting import DEADLINE


def pipeline(worker):
    @worker.job("LastJob")
    def last(ctx, number: int) -> str:
        return str(number)

    @worker.job("SecondJob")
    async def second(ctx, number: int) -> str:
        return (await ctx.async_client.dispatch(last, number + 1)).id

    @worker.job("FirstJob", max_retries=0)
    def first(ctx) -> str:
        return ctx.client.dispatch(second, 11).id


@pytest.mark.parametrize("isolation", ["fork", "spawn", "thread"])
@pytest.mark.parametrize(("version", "transport"), [(LATE, "rabbitmq")])
def test_a_job_dispatches_with_its_workers_address_and_id(
    api, live_client, scheduler, start_worker
):
    start_worker(pipeline, **api.options)
    scheduler.wait_for(Kind.REGISTRATION)

    second = live_client.dispatch("FirstJob").wait(DEADLINE).result
    last = live_client.get_run(second).wait(DEADLINE).result

    assert live_client.get_run(last, JobRef("LastJob", result=str)).wait(DEADLINE).result == "12"


@pytest.mark.parametrize(("version", "transport"), [(LATE, "memory")])
@pytest.mark.parametrize("has_address", [True, False])
def test_jobs_inherit_the_http_libraries_only_from_a_worker_that_has_an_address(
    api, scheduler, start_worker, has_address
):
    def app(worker):
        worker.add_job("PeekJob", lambda ctx: {"httpx", "httpcore"} <= sys.modules.keys())

    start_worker(app, env={"FRESH_INTERPRETER": "1"}, **api.options if has_address else {})

    assert scheduler.dispatch("PeekJob").wait_until_finished().result == json.dumps(has_address)


@pytest.mark.parametrize("transport", ["memory"])
def test_a_worker_with_no_address_tells_the_job_what_to_set(scheduler, start_worker):
    start_worker(pipeline)

    assert (
        "Set api_url (MILVAION_API_URL)"
        in scheduler.dispatch("FirstJob").wait_until_finished().error
    )


def warnings_in(logs):
    return [line.message for line in logs if line.level == "Warning"]


def test_a_job_is_warned_once_if_it_blocks_on_a_run_of_its_own_worker(worker):
    worker.add_job("HangJob", hang)

    def wait_briefly(run):
        with suppress(TimeoutError):
            run.wait(0.05)

    @worker.job("WaitJob")
    def wait(ctx, run_id: str):
        with ThreadPoolExecutor() as threads:
            list(threads.map(wait_briefly, [ctx.client.get_run(run_id)] * 2))

    @worker.job("PeekJob")
    def peek(ctx, run_id: str):
        with suppress(TimeoutError):
            ctx.client.get_run(run_id).wait(0)
        ctx.client.dispatch(JobRef("HangJob", worker_id="billing")).wait()

    with LocalScheduler(worker) as client:
        hung = client.dispatch("HangJob")
        waiting, peeking = client.dispatch(wait, hung.id), client.dispatch(peek, hung.id)
        assert {run.wait(DEADLINE).status for run in (waiting, peeking)} == {Status.COMPLETED}

        (warning,) = warnings_in(waiting.logs())
        assert all(words in warning for words in ("waits for HangJob", "deadlock", "Defer"))
        assert warnings_in(peeking.logs()) == []


@pytest.mark.parametrize("version", [LATE])
def test_a_local_job_is_warned_if_a_client_of_its_own_reaches_a_server(api, client, worker):
    @worker.job("MailJob")
    def mail(ctx):
        ctx.client.dispatch(mail)
        ctx.log("now its own")
        with suppress(TimeoutError):
            client.dispatch(mail).wait(0.05)

    own, warning = run_job(worker, mail).logs

    assert own.message == "now its own"
    assert "runs locally, but dispatches MailJob through a Client of its own" in warning.message
    assert len(api.store.occurrences) == 1
