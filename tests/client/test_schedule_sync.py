"""How declared schedules reach the server."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from milvaion_worker import InvalidRequestError, RefusedError, UnavailableError
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.http_pool import AsyncHttpPool, BlockingHttpPool
from milvaion_worker.client.rest.sync import Sync
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.options.worker import client_options_of
from milvaion_worker.worker import app_of
from tests.support.jobs import succeed
from tests.support.messages import Status
from tests.support.rest import LATE, MAY, job_endpoints
from tests.support.rest.accounts import KEY
from tests.support.rest.envelopes import ERROR, UNEXPECTED, failure
from tests.support.rest.store import QUEUED, RUNNING
from tests.support.rest.wiring import wire
from tests.support.waiting import DEADLINE

SYNCED = "Milvaion has this app's jobs"


@pytest.fixture
def sync(api, make_worker):
    """`sync(MailJob={"every": "10m"})` returns the changes that it made."""
    api.store.workers["test-worker"] = ["MailJob", "ReportJob"]

    def sync(**schedules):
        worker, pool, made = make_worker(**api.options), BlockingHttpPool(), []
        for name in ("MailJob", "ReportJob"):
            worker.add_job(name, succeed)
        for name, timing in schedules.items():
            worker.schedule(name, **timing)
        rest = Api(client_options_of(worker.options), pool, print)
        try:
            complete(Sync(rest, app_of(worker)).run(made.append))
        finally:
            complete(pool.close())
        return list(map(str, made))

    return sync


@pytest.mark.parametrize("version", [LATE])
def test_a_schedule_is_created_once_with_the_policies_that_keep_it_from_piling_up(api, sync):
    timing = {"cron": "30 6 1 * *", "timezone": "Europe/Berlin", "data": {"b": 1, "a": "é"}}

    assert len(sync(reportjob=timing)) == 3
    assert sync(reportjob=timing) == []

    (job,) = api.store.named("test-worker/schedule/ReportJob")
    assert (job["cronExpression"], job["timeZoneId"]) == ("0 30 6 1 * *", "Europe/Berlin")
    assert job["concurrentExecutionPolicy"] == job["missedRunPolicy"] == 0
    assert job["autoDisableSettings"] == {"enabled": False}


def test_only_what_differs_is_updated_and_a_pause_survives(api, sync):
    sync(MailJob={"every": "10m", "data": [1]})
    (job,) = api.store.named("/schedule/")
    job["isActive"] = False

    sync(MailJob={"every": "10m", "data": [True]})

    (update,) = [call.fields for call in api.calls if call.route == "PUT /jobs/job"]
    assert update == {"id": job["id"], "jobData": {"value": "[true]", "isUpdated": True}}
    assert sync(MailJob={"every": "1h", "data": [True]}) == [
        "update test-worker/schedule/MailJob (cronExpression)"
    ]
    assert (job["cronExpression"], job["isActive"]) == ("0 0 */1 * * *", False)


def test_numbers_are_compared_as_milvaion_stores_them(api, sync):
    timing = {"every": "10m", "data": [1e22, 1.5e-7, -0.0, 99999999999999.98]}
    sync(MailJob=timing)
    assert sync(MailJob=timing) == []

    (job,) = api.store.named("/schedule/")
    job["jobData"] = job["jobData"].replace(".98", ".99")  # The same float.

    assert sync(MailJob=timing) == ["update test-worker/schedule/MailJob (jobData)"]


@pytest.mark.parametrize(
    "cron",
    ["*/5 1-3,7 L-2W JAN-MAR ?", "0 22-2/2 15W * *", "0 0 * * 5L", "0 0 ? * fri#3", "@yearly"],
)
def test_the_server_takes_the_expressions_that_we_take(api, sync, cron):
    sync(MailJob={"cron": cron})

    assert api.store.named("/schedule/")


def test_a_schedule_that_is_deleted_as_it_is_updated_is_created_again(api, sync):
    sync(MailJob={"every": "10m"})
    (deleted,) = api.store.named("/schedule/")
    api.before_each_call = lambda r: r == "PUT /jobs/job" and api.store.jobs.pop(deleted["id"], 0)
    api.accounts.denied = {"ScheduledJobManagement.Detail"}

    assert sync(MailJob={"every": "1h"}) == ["create test-worker/schedule/MailJob (0 0 */1 * * *)"]


def test_an_update_that_fails_for_another_reason_is_an_outage(api, sync):
    sync(MailJob={"every": "10m"})
    api.spoil("PUT /jobs/job", (400, failure(UNEXPECTED, ERROR, 400)), times=3)

    with pytest.raises(UnavailableError):
        sync(MailJob={"every": "1h"})


def test_racing_replicas_end_with_the_oldest_copy(api, sync):
    sync()
    all_have_looked = threading.Barrier(4, timeout=DEADLINE)
    api.before_each_call = lambda route: route == "POST /jobs/job" and all_have_looked.wait()

    with ThreadPoolExecutor(4) as replicas:
        list(replicas.map(lambda _: sync(MailJob={"every": "10m"}), range(4)))

    deleted = {call.fields["jobId"] for call in api.calls if call.route == "DELETE /jobs/job"}
    (kept,) = api.store.named("/schedule/")
    assert len(deleted) == 3
    assert kept["isActive"]
    assert kept["id"] < min(deleted)


@pytest.mark.parametrize("status", [QUEUED, RUNNING])
@pytest.mark.parametrize("later_runs", [0, 1])
def test_a_copy_that_is_running_is_paused_now_and_deleted_later(api, sync, status, later_runs):
    sync(MailJob={"every": "10m"})
    (first,) = api.store.named("/schedule/")
    created = job_endpoints.create(api.store, first | {"selectedJobName": "MailJob"})
    copy = api.store.jobs[created["data"]]
    run = api.store.fire(copy["id"])
    run["status"] = status
    for _ in range(later_runs):
        api.store.end(api.store.fire(copy["id"])["id"], Status.COMPLETED)

    for _ in range(2):
        with pytest.raises(RefusedError, match="a second copy"):
            sync(MailJob={"every": "10m"}, ReportJob={"every": "1d"})

    assert not copy["isActive"]
    assert api.store.named("/schedule/ReportJob")
    run["status"] = Status.COMPLETED
    sync(MailJob={"every": "10m"})
    assert api.store.named("/schedule/MailJob") == [first]


@pytest.mark.parametrize("version", [MAY])
def test_a_server_without_zones_gets_no_schedule_that_it_would_run_at_the_wrong_hour(api, sync):
    for _ in range(2):
        with pytest.raises(InvalidRequestError, match=r"no time zones.*schedule/ReportJob"):
            sync(ReportJob={"cron": "@daily", "timezone": "Asia/Tokyo"}, MailJob={"every": 60})

    assert [job["jobType"] for job in api.store.named("/schedule/")] == ["MailJob"]
    assert api.count("PUT /jobs/job") == 0


def test_a_sync_that_is_cancelled_asks_for_nothing_more(api, make_worker):
    api.store.workers["test-worker"] = ["MailJob"]
    worker, pool = make_worker(**api.options), AsyncHttpPool()
    scheduled_app(worker)
    worker.schedule("MailJob", every="1h", name="hourly")
    sync = Sync(Api(client_options_of(worker.options), pool, print), app_of(worker))

    def cancel_between_the_schedules(change):
        if "/schedule/" in change.name:
            api.calls.clear()
            asyncio.current_task().cancel()

    async def run():
        try:
            await sync.run(cancel_between_the_schedules)
        finally:
            await pool.close()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run())

    assert api.count("PATCH /jobs") == 0


def scheduled_app(worker):
    worker.add_job("MailJob", succeed)
    worker.schedule("MailJob", every="10m")


@pytest.mark.parametrize("version", [LATE])
def test_a_worker_runs_jobs_through_an_api_outage_and_syncs_after_it(api, scheduler, start_worker):
    api.spoil("PATCH /jobs", (503, ""), times=10_000)
    worker = start_worker(scheduled_app, **api.options)
    worker.wait_for_output("The schedules are not synced yet")
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED

    api.heal()  # Milvaion has not heard of the worker yet.
    scheduler.wait_until(lambda: api.count("POST /jobs/job"), "a try that is refused")
    api.store.workers[scheduler.worker_id] = ["MailJob"]

    worker.wait_for_output(SYNCED)
    assert len(api.store.named("/schedule/")) == len(api.store.named("/dispatch/")) == 1
    assert KEY not in worker.output


@pytest.mark.parametrize("version", [MAY])
def test_a_worker_that_starts_during_a_lockout_syncs_after_it(api, scheduler, start_worker):
    wire(api, scheduler)
    api.accounts.lock()
    worker = start_worker(scheduled_app, **api.options)
    worker.wait_for_output("has been locked")

    api.accounts.end_lockout()

    worker.wait_for_output(SYNCED)
    assert api.store.named("/schedule/")


@pytest.mark.parametrize("version", [MAY])
def test_an_api_that_hangs_does_not_hold_up_a_shutdown(api, scheduler, start_worker):
    wire(api, scheduler)
    called, released = threading.Event(), threading.Event()
    api.before_each_call = lambda _route: (called.set(), released.wait())
    with contextlib.ExitStack() as exits:
        exits.callback(released.set)
        worker = start_worker(scheduled_app, **api.options)
        scheduler.wait_until(called.is_set, "the first request")

        worker.stop()

    assert "not synced yet" not in worker.output


@pytest.mark.parametrize("version", [LATE])
def test_a_worker_says_why_its_schedules_will_not_fire(api, start_worker):
    start_worker(scheduled_app).wait_for_output("Set api_url (MILVAION_API_URL)")
    refused = start_worker(scheduled_app, api_url=api.url, api_key="wrong")
    refused.wait_for_output("Cannot sync the schedules: Milvaion did not accept the credentials")
