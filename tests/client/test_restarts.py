"""A restart of the server repeats nothing and fails nothing."""

import asyncio
import contextlib
import json
from datetime import timedelta
from unittest.mock import Mock

import pytest

from milvaion_worker import NotFoundError, RefusedError, Status
from milvaion_worker.client.rest import repeats
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.client.rest.http_pool import BlockingHttpPool
from milvaion_worker.client.rest.pruning import plan_pruning
from milvaion_worker.client.rest.sync import Sync
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.protocol.incoming import read_job
from milvaion_worker.runtime.lifecycle.api_access import ApiAccess
from milvaion_worker.runtime.lifecycle.repeat_guard import RepeatGuard
from milvaion_worker.worker import app_of
from tests.support.jobs import fail, hang, succeed
from tests.support.messages import Kind
from tests.support.rest import LATE, MAY, job_endpoints
from tests.support.rest.store import CANCELLED, COMPLETED, FAILED, RUNNING
from tests.support.waiting import DEADLINE

SYNCED = "Milvaion has this app's jobs"
SETTING = "MilvaionConfig:JobDispatcher:EnableStartupRecovery=false"
UPDATE = "PUT /jobs/job"
RARELY = "0 0 0 29 2 *"

on_may = pytest.mark.parametrize("version", [MAY])


@pytest.fixture
def rest(api):
    pool = BlockingHttpPool()
    yield Api(ClientOptions(**api.options), pool, print)
    complete(pool.close())


@pytest.fixture
def prevent(rest):
    """`prevent(job_id)` says whether the job needs no further look."""
    return lambda job_id: complete(repeats.prevent(rest, Definitions("shop"), job_id))


@pytest.fixture
def define(api):
    def define(name="shop/schedule/MailJob", tags="managed-by:shop", cron=RARELY):
        fields = {"displayName": name, "tags": tags, "cronExpression": cron, "jobData": "{}"}
        ours = {"workerId": "shop", "selectedJobName": "MailJob"}
        return api.store.jobs[job_endpoints.create(api.store, fields | ours)["data"]]

    return define


@contextlib.asynccontextmanager
async def running_guard(api, logger):
    access = ApiAccess(ClientOptions(**api.options), logger)
    guard = RepeatGuard("shop", access, logger)
    working = asyncio.create_task(guard.run())
    async with asyncio.timeout(DEADLINE):
        yield guard
    working.cancel()
    await access.close()


def restart_later(api):
    api.store.clock_lead += timedelta(minutes=3)
    api.store.restart()


@on_may
def test_a_run_that_a_restart_marked_failed_is_waited_for(api, client):
    run = client.dispatch("MailJob")
    api.store.occurrences[run.id]["status"] = RUNNING

    restart_later(api)

    assert api.store.occurrences[run.id]["status"] == FAILED
    assert run.status() is Status.UNKNOWN
    with pytest.raises(TimeoutError, match="still UNKNOWN"):
        run.wait(0)
    with pytest.raises(RefusedError, match=r"restart.*may still be running"):
        run.cancel()
    api.store.end(run.id, COMPLETED, result="12")
    assert run.wait(0).result == 12


@on_may
@pytest.mark.parametrize(("status", "error"), [(CANCELLED, None), (FAILED, "No such mailbox")])
def test_the_restarts_text_is_not_the_error_of_a_later_ending(api, client, status, error):
    run = client.dispatch("MailJob")
    restart_later(api)

    api.store.end(run.id, status, exception=error)

    outcome = run.wait(0)
    assert (outcome.status, outcome.error) == (status, error)


def test_pruning_spares_a_run_that_a_restart_marked_and_takes_one_that_was_deleted(
    api, client, rest, prevent, make_worker
):
    marked, deleted, _waiting = (client.dispatch("MailJob", delay=600).id for _ in range(3))
    api.store.fire(marked)["status"] = RUNNING
    occurrence = api.store.fire(deleted)
    assert all(map(prevent, (marked, deleted)))
    del api.store.occurrences[occurrence["id"]]
    restart_later(api)
    app = app_of(make_worker()).with_options(worker_id="shop")

    changes = complete(plan_pruning(rest, app, keep=timedelta(days=-1)))

    assert [change.job_id for change in changes] == [deleted]
    with pytest.raises(NotFoundError, match="has been deleted"):
        client.get_run(deleted).status()
    api.accounts.denied = {"ScheduledJobManagement.Detail"}
    assert complete(plan_pruning(rest, app, keep=timedelta(days=-1))) == changes


@on_may
def test_only_what_is_ours_and_has_fired_is_changed(api, client, rest, define, prevent):
    fired, triggered, unscheduled = (client.dispatch("MailJob", delay=600).id for _ in range(3))
    job_endpoints.trigger(api.store, {"jobId": triggered})
    api.store.jobs[unscheduled]["executeAt"] = None  # Redis has lost its data.
    foreign, paused = define(tags="made-by-hand")["id"], define()["id"]
    for job_id in (fired, foreign, paused):
        api.store.fire(job_id)
    api.store.jobs[paused].update(isActive=False, executeAt=None)

    async def find_fired():
        return [job_id async for job_id in repeats.find_fired(rest, Definitions("shop"))]

    api.store.fire(define(cron="* * * * * *")["id"])

    assert complete(find_fired()) == [fired, triggered]
    assert all(map(prevent, (fired, triggered, foreign, paused)))
    assert [call.fields["id"] for call in api.calls if call.route == UPDATE] == [fired]


@on_may
def test_a_schedule_keeps_a_run_that_is_due_and_an_expression_that_has_changed(
    api, define, prevent
):
    job = define()
    api.store.fire(job["id"])
    job.update(executeAt=api.store.stamp(), cronExpression="0 0 12 29 2 *")

    assert not prevent(job["id"])
    assert api.count(UPDATE) == 0

    api.store.fire(job["id"])
    assert prevent(job["id"])
    assert (job["cronExpression"], api.store.restart()) == ("0 0 12 29 2 *", [])


@on_may
def test_a_server_that_marks_its_one_offs_but_has_no_zones_gets_only_the_cron(
    api, client, define, prevent
):
    one_off, schedule = client.dispatch("MailJob", delay=600).id, define()["id"]
    for job_id in (one_off, schedule):
        api.store.jobs[job_id]["completedAt"] = None
        api.store.fire(job_id)
        assert prevent(job_id)

    assert [call.fields["id"] for call in api.calls if call.route == UPDATE] == [schedule]


@on_may
def test_a_schedule_that_fires_often_during_an_outage_is_updated_once(api, define):
    job = define()
    api.store.fire(job["id"])
    body = json.dumps(job | {"jobNameInWorker": "MailJob"}).encode()
    message = read_job(body, {"OccurrenceId": job["id"]})
    api.spoil("GET /jobs/job", (503, ""), times=3)

    async def receive_many():
        async with running_guard(api, Mock()) as guard:
            for _ in range(20):
                guard.on_delivery(message)
            while not api.count(UPDATE):
                await asyncio.sleep(0.01)
            await guard.wait_until_idle()

    asyncio.run(receive_many())

    assert api.count(UPDATE) == 1


@on_may
def test_a_catch_up_that_lacks_a_permission_warns(api, client):
    api.store.fire(client.dispatch("MailJob", delay=600).id)
    restart_later(api)
    api.accounts.denied = {"ScheduledJobManagement.Detail"}
    logger = Mock()

    async def catch_up():
        async with running_guard(api, logger) as guard:
            await guard.catch_up()
            await guard.wait_until_idle()

    asyncio.run(catch_up())

    assert "cannot prevent" in logger.warning.call_args.args[0]


@on_may
def test_preventing_a_repeat_does_not_undo_a_sync(api, define, make_worker):
    job = define()
    api.store.fire(job["id"])
    worker = make_worker()
    worker.add_job("MailJob", succeed)
    worker.schedule("MailJob", cron="0 0 12 29 2 *")
    declared = app_of(worker).with_options(worker_id="shop")

    async def both():
        access = ApiAccess(ClientOptions(**api.options), Mock())
        rest = await access.api()
        sync = asyncio.create_task(Sync(rest, declared).run(Mock()))
        await asyncio.gather(sync, repeats.prevent(rest, Definitions("shop"), job["id"]))
        await access.close()

    asyncio.run(both())

    sent = [call.fields["cronExpression"]["value"] for call in api.calls if call.route == UPDATE]
    assert sent == ["0 0 12 29 2 *"] * 2


def app(worker):
    worker.add_job("MailJob", succeed)
    worker.add_job("BadJob", fail, max_retries=0)
    worker.add_job("HangJob", hang)
    worker.schedule("MailJob", cron=RARELY)


def fire(api, job_id):
    with api.lock:
        return api.store.fire(job_id)


def wait_until_safe(api, scheduler):
    def is_safe(job):
        return not job["isActive"] or job["dueAt"] > api.store.stamp()

    scheduler.wait_until(lambda: all(map(is_safe, api.store.jobs.values())), "the updates")


@on_may
def test_a_restart_repeats_no_delayed_run_and_fires_no_schedule(
    api, scheduler, start_worker, live_client
):
    start_worker(app, **api.options).wait_for_output(SYNCED)
    names = ("MailJob", "BadJob", "HangJob", "HangJob")
    done, failed, cancelled, running = runs = [live_client.dispatch(n, delay=600) for n in names]
    waiting = live_client.dispatch("MailJob", delay=600)
    api.spoil(UPDATE, (503, ""), times=2)  # The first job needs another try.
    for job_id in (api.store.named("/schedule/")[0]["id"], *(run.id for run in runs)):
        fire(api, job_id)
    scheduler.wait_until(lambda: cancelled.status() is Status.RUNNING, "the job to start")
    cancelled.cancel()
    (dead,) = scheduler.wait_until(live_client.dead_jobs, "the dead job")
    scheduler.wait_until(lambda: running.status() is Status.RUNNING, "the job to start")
    wait_until_safe(api, scheduler)

    assert api.store.restart() == []

    endings = [run.wait(DEADLINE).status.name for run in (done, failed, cancelled)]
    assert endings == ["COMPLETED", "FAILED", "CANCELLED"]
    assert "no such mailbox" in live_client.retry_dead_job(dead.id).wait(DEADLINE).error
    fire(api, waiting.id)
    assert waiting.wait(DEADLINE).status is Status.COMPLETED


@on_may
def test_a_worker_without_credentials_warns_and_the_next_one_catches_up(
    api, scheduler, start_worker, live_client
):
    first = start_worker(app)
    scheduler.wait_for(Kind.REGISTRATION)
    runs = [live_client.dispatch("MailJob", delay=600) for _ in range(2)]
    for run in runs:
        fire(api, run.id)
        run.wait(DEADLINE)
    first.stop()
    assert first.output.count(SETTING) == 1

    api.accounts.denied = {"ScheduledJobManagement.Create"}  # So its sync never ends.
    second = start_worker(app, **api.options)

    wait_until_safe(api, scheduler)
    second.stop()
    assert api.store.restart() == []
    assert SETTING not in second.output


@on_may
def test_a_worker_that_may_not_update_jobs_warns(api, start_worker, live_client):
    api.accounts.denied = {"ScheduledJobManagement.Update"}
    worker = start_worker(app, **api.options)
    worker.wait_for_output(SYNCED)
    run = live_client.dispatch("MailJob", delay=600)

    fire(api, run.id)

    worker.wait_for_output(SETTING)
    assert run.wait(DEADLINE).status is Status.COMPLETED


@on_may
def test_a_worker_that_stops_first_deactivates_what_it_ran(api, start_worker, live_client):
    worker = start_worker(app, stop_after_jobs=1, **api.options)
    worker.wait_for_output(SYNCED)

    fire(api, live_client.dispatch("MailJob", delay=600).id)

    worker.wait_for_exit()
    assert api.store.restart() == []


@pytest.mark.parametrize("version", [LATE])
@pytest.mark.parametrize("has_credentials", [True, False])
def test_a_later_server_is_left_alone(api, scheduler, start_worker, live_client, has_credentials):
    worker = start_worker(app, **api.options if has_credentials else {})
    scheduler.wait_for(Kind.REGISTRATION)
    run = live_client.dispatch("MailJob", delay=600)

    occurrence = fire(api, run.id)

    scheduler.expect(occurrence["id"], run.id).wait_until_finished()
    worker.stop()
    assert api.count(UPDATE) == api.count("GET /jobs/job") == 0
    assert SETTING not in worker.output
