"""Checkpoints when an instance dies, loses its job, or cannot reach Redis."""

import itertools
import signal
import time

import pytest

from tests.support.checkpoints import stored, wait_until_stored
from tests.support.workers import STOP_SIGNAL

in_memory = pytest.mark.parametrize("transport", ["memory"])


@pytest.fixture
def redis_link(redis_server, start_proxy):
    redis_server.start()
    proxy = start_proxy(redis_server.port)
    return proxy, redis_server.url(port=proxy.port)


def warnings_of(run):
    return [log["message"] for log in run.logs if log["category"] == "Checkpoint"]


def test_the_last_of_two_quick_saves_survives_a_kill(scheduler, start_worker, mortal):
    def app(worker):
        @worker.job("ImportJob")
        def import_rows(ctx):
            if ctx.checkpoint:
                return ctx.checkpoint
            ctx.save_checkpoint("first")
            ctx.save_checkpoint("second")
            while True:
                pass

    doomed = start_worker(app, **mortal)
    run = scheduler.dispatch("ImportJob")
    wait_until_stored(scheduler, run, "second")

    doomed.send_signal(signal.SIGKILL)
    start_worker(app, **mortal)

    assert run.wait_until_finished().result == "second"
    wait_until_stored(scheduler, run, None)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_an_instance_that_has_lost_the_job_cannot_overwrite_its_checkpoint(
    scheduler, start_worker, mortal, link, redis_link
):
    def app(worker):
        @worker.job("ImportJob")
        def import_rows(ctx):
            if ctx.checkpoint:
                ctx.save_checkpoint("new")
                signal.pause()
            for number in itertools.count(1):
                ctx.save_checkpoint(number)
                time.sleep(0.01)

    proxy, url = redis_link
    old = start_worker(app, redis_url=url, **mortal, **link.options)
    run = scheduler.dispatch("ImportJob")
    scheduler.wait_until(lambda: stored(scheduler, run), "a checkpoint")
    proxy.go_down()
    link.go_down(old)
    start_worker(app, **mortal)
    wait_until_stored(scheduler, run, "new")

    proxy.restore()
    old.wait_for_output("Connected to Redis")
    old.send_signal(STOP_SIGNAL)
    old.send_signal(signal.SIGINT)
    old.wait_for_exit()

    assert stored(scheduler, run) == "new"


@in_memory
def test_without_redis_a_drain_lets_the_job_go_on_until_it_can_be_stored(
    scheduler, start_worker, redis_link
):
    def app(worker):
        @worker.job("ImportJob")
        def import_rows(ctx):
            saves_in_drain = 0
            while True:
                saves_in_drain += ctx.is_draining
                ctx.save_checkpoint(saves_in_drain)
                if saves_in_drain == 3:
                    ctx.log("went on")
                time.sleep(0.01)

    proxy, url = redis_link
    worker = start_worker(app, redis_url=url, shutdown_timeout=600)
    run = scheduler.dispatch("ImportJob")
    wait_until_stored(scheduler, run, 0)
    proxy.go_down()
    run.wait_for_log("could not be stored")

    worker.send_signal(STOP_SIGNAL)
    run.wait_for_log("went on")
    proxy.restore()

    assert worker.wait_for_exit() == 0
    run.wait_for_log("has stored the job's checkpoint")
    assert stored(scheduler, run) > 3
    assert len(warnings_of(run)) == 1


@in_memory
def test_a_retry_waits_out_a_short_outage_for_its_checkpoint(
    scheduler, start_worker, redis_link, gate
):
    def app(worker):
        @worker.job("ExportJob", base_retry_delay=0)
        def export(ctx):
            if ctx.retry_count:
                return ctx.checkpoint
            ctx.save_checkpoint(500)
            gate.wait()
            raise ConnectionError

    proxy, url = redis_link
    worker = start_worker(app, redis_url=url)
    run = scheduler.dispatch("ExportJob")
    wait_until_stored(scheduler, run, 500)
    proxy.go_down()
    worker.wait_for_output("No connection to Redis")
    gate.open()
    run.wait_for_log("Retrying")
    run.wait_for_job_heartbeats(1)

    proxy.restore()

    assert run.wait_until_finished().result == "500"


@in_memory
def test_a_job_that_had_to_start_afresh_never_returns_to_its_older_checkpoint(
    scheduler, start_worker, redis_link, gate, tmp_path
):
    """It may have emptied its output, so the rows before that checkpoint would be missing."""
    resume = tmp_path / "resume"

    def app(worker):
        @worker.job("ExportJob", base_retry_delay=0)
        def export(ctx):
            ctx.log(f"from {ctx.checkpoint}")
            if ctx.retry_count == 0:
                ctx.save_checkpoint(500)
                gate.wait()
            while ctx.retry_count == 1 and not resume.exists():
                time.sleep(0.01)
            if ctx.retry_count < 2:
                raise ConnectionError

    proxy, url = redis_link
    worker = start_worker(app, redis_url=url, claim_timeout=1)
    run = scheduler.dispatch("ExportJob")
    wait_until_stored(scheduler, run, 500)
    proxy.go_down()
    worker.wait_for_output("No connection to Redis")
    gate.open()
    run.wait_for_log("has started from the beginning")

    proxy.restore()
    wait_until_stored(scheduler, run, None)
    resume.touch()

    run.wait_until_finished()
    assert [line for line in run.log_messages if line.startswith("from")] == ["from None"] * 3
