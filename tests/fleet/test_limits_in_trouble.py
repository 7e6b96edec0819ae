"""A concurrency limit holds through kills, lost links and a Redis that forgets."""

import contextlib
import signal

import pytest

from milvaion_worker import JobAborted
from tests.support.jobs import hang, succeed
from tests.support.limits import HELD, Places
from tests.support.messages import Status

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])
WAITING = "wait until Redis can count them"
LEASE = 6
"""With a shorter one, a busy machine is late enough with a renewal to stop the job."""


@pytest.fixture
def app(tmp_path, runs):
    """An export whose data is true never ends its first run, even when it is told to."""
    places = Places(tmp_path, 1)

    def export(ctx):
        is_stubborn = runs.note(ctx) == 1 and ctx.data
        while is_stubborn:
            with contextlib.suppress(JobAborted):
                hang(ctx)
        return f"retry {ctx.retry_count}"

    def app(worker):
        worker.add_job("ExportJob", places.guarding(export), concurrency_limit=1, max_retries=0)
        worker.add_job("MailJob", succeed)

    return app


def dispatch_until_held_by(worker, scheduler):
    """The broker may give several jobs in a row to the other instance."""
    held = []

    def dispatch_another():
        held.append(scheduler.dispatch("ExportJob"))
        held[-1].wait_for_log(HELD)
        return "held by its" in worker.output

    scheduler.wait_until(dispatch_another, "the instance to hold a job")
    return held


def test_the_place_of_a_killed_instance_is_free_once_its_lease_has_lapsed(
    scheduler, start_worker, app, mortal
):
    first = start_worker(app, **mortal | {"claim_timeout": LEASE})
    running = scheduler.dispatch("ExportJob", True)
    running.wait_for_log("started")
    held = scheduler.dispatch("ExportJob")
    held.wait_for_log(HELD)

    first.send_signal(signal.SIGKILL)
    start_worker(app, **mortal | {"claim_timeout": LEASE})

    assert [job.wait_until_finished().result for job in (running, held)] == ["retry 0"] * 2


@only_rabbitmq
def test_an_instance_that_cannot_renew_a_place_kills_the_job_before_another_can_take_it(
    scheduler, redis_server, start_worker, start_proxy, app
):
    link = start_proxy(redis_server.port)
    options = {"claim_timeout": LEASE, "kill_grace": 600}
    cut_off = start_worker(app, redis_url=redis_server.url(port=link.port), **options)
    running = scheduler.dispatch("ExportJob", True)
    running.wait_for_log("started")
    held = dispatch_until_held_by(start_worker(app, **options), scheduler)

    link.swallow()

    running.wait_for_log("could not renew the job's place")
    scheduler.wait_until(lambda: any(job.final_statuses for job in held), "the place to be taken")
    link.restore()
    link.cut()
    assert {job.wait_until_finished().result for job in (running, *held)} == {"retry 0"}
    assert "stopped by shutdown" in running.log_messages
    assert "internal error" not in cut_off.output


@only_rabbitmq
def test_while_redis_is_away_limited_jobs_wait_with_one_warning_and_others_run(
    scheduler, redis_server, start_worker, start_proxy, app
):
    link = start_proxy(redis_server.port)
    worker = start_worker(app, redis_url=redis_server.url(port=link.port), claim_timeout=2)
    link.go_down()
    worker.wait_for_output("No connection to Redis")

    held = [scheduler.dispatch("ExportJob") for _ in range(3)]
    for job in held:
        job.wait_for_log("until Redis can count it again")

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    assert not any(job.starts for job in held)
    link.restore()
    assert [job.wait_until_finished().result for job in held] == ["retry 0"] * 3
    assert worker.output.count(WAITING) == 1


@pytest.mark.slow
@only_rabbitmq
def test_a_redis_that_comes_back_empty_gives_no_place_while_its_holder_may_be_running(
    scheduler, redis_server, start_worker, start_proxy, app
):
    holders_link, others_link = start_proxy(redis_server.port), start_proxy(redis_server.port)
    options = {"claim_timeout": LEASE, "kill_grace": 600}
    start_worker(app, redis_url=redis_server.url(port=holders_link.port), **options)
    running = scheduler.dispatch("ExportJob", True)
    running.wait_for_log("started")
    other = start_worker(app, redis_url=redis_server.url(port=others_link.port), **options)
    held = dispatch_until_held_by(other, scheduler)

    holders_link.go_down()
    others_link.go_down()
    scheduler.redis.flushall()
    others_link.restore()

    scheduler.wait_until(lambda: any(job.final_statuses for job in held), "the place to be taken")
    holders_link.restore()
    assert {job.wait_until_finished().result for job in (running, *held)} == {"retry 0"}
