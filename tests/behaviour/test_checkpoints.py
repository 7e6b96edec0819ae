"""A checkpoint lasts as long as its run, and a drain hands the job over at the next one."""

import asyncio
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from milvaion_worker import Defer, JobAborted, PermanentJobError
from tests.support.checkpoints import keys_of, stored, wait_until_stored
from tests.support.messages import Status
from tests.support.workers import STOP_SIGNAL

DAY = 24 * 3600


def test_a_checkpoint_outlasts_every_attempt_and_goes_with_its_run(scheduler, start_worker):
    def app(worker):
        @worker.job("ImportJob", base_retry_delay=0, execution_timeout=1, retry_on_timeout=True)
        def import_rows(ctx):
            steps = ctx.checkpoint or []
            ctx.save_checkpoint("replaced before it could be sent on")
            ctx.save_checkpoint([*steps, ctx.retry_count])
            ctx.progress(0)
            ctx.progress(len(steps), 3)
            if len(steps) == 0:
                raise ConnectionError
            if len(steps) == 1:
                raise Defer(0)
            if len(steps) == 2:
                time.sleep(600)
            return ctx.checkpoint

        @worker.job("MonthlyJob")
        def monthly(ctx):
            ctx.save_checkpoint(1)
            raise Defer(30 * DAY)

    worker = start_worker(app)
    run, waiting = scheduler.dispatch("ImportJob"), scheduler.dispatch("MonthlyJob")

    assert json.loads(run.wait_until_finished().result) == [0, 1, 1, 2]
    assert run.log_messages[-1] == "Progress: 3 of 3 (100%)"
    wait_until_stored(scheduler, run, None)
    waiting.wait_for_log("deferred")
    (key,) = keys_of(scheduler, waiting)
    scheduler.wait_until(lambda: scheduler.redis.ttl(key) > 36 * DAY, "a longer expiry")
    assert "Progress" not in worker.output
    assert "replaced before" not in worker.output + str(run.logs)


def test_a_repeated_step_starts_clean_although_the_delete_was_lost(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("StepJob", base_retry_delay=0)
        def step(ctx, is_repeat):
            if not is_repeat:
                ctx.save_checkpoint("stale")
                gate.wait()
                raise PermanentJobError
            if ctx.checkpoint is None and not ctx.retry_count:
                raise ConnectionError
            return [ctx.checkpoint]

    start_worker(app)
    run = scheduler.dispatch("StepJob", False)
    wait_until_stored(scheduler, run, "stale")
    (key,) = keys_of(scheduler, run)
    record = scheduler.redis.hgetall(key)
    gate.open()
    run.wait_for_dead_letter()
    wait_until_stored(scheduler, run, None)
    scheduler.redis.hset(key, mapping=record)
    scheduler.redis.expire(key, 60)

    run.allow_another_run()
    scheduler.dispatch("StepJob", True, occurrence_id=run.id, job_id=run.job_id)

    assert json.loads(run.wait_until_finished(runs=2).result) == [None]


def importing(directory, *, rows_after_resuming):
    """Three jobs that note each row in a file, and that never end unless they were resumed."""

    def rows(ctx):
        first = ctx.checkpoint or 0
        numbers = range(first, first + rows_after_resuming) if first else itertools.count()
        with (directory / ctx.occurrence_id).open("a") as file:
            for number in numbers:
                print(number, file=file, flush=True)
                yield number + 1

    def plain(ctx):
        try:
            for done in rows(ctx):
                with suppress(Exception):
                    ctx.save_checkpoint(done)
                time.sleep(0.002)
        finally:
            ctx.log(f"draining: {ctx.is_draining}")
        return f"retry {ctx.retry_count}"

    async def awaiting(ctx):
        try:
            for done in rows(ctx):
                ctx.save_checkpoint(done)
                await asyncio.sleep(0.002)
        finally:
            await asyncio.sleep(0)
            ctx.log(f"draining: {ctx.is_draining}")
        return f"retry {ctx.retry_count}"

    def careless(ctx):
        with ThreadPoolExecutor() as pool:
            pool.submit(plain, ctx)
        return f"retry {ctx.retry_count}"

    def app(worker):
        worker.add_job("PlainJob", plain, jobs_per_process=0)
        worker.add_job("AsyncJob", awaiting)
        worker.add_job("ThreadedJob", careless)

    return app


def deploy(scheduler, start_worker, directory):
    app = importing(directory, rows_after_resuming=3)
    old = start_worker(app, shutdown_timeout=600)
    runs = [scheduler.dispatch(name) for name in ("PlainJob", "AsyncJob", "ThreadedJob")]
    scheduler.wait_until(lambda: all(stored(scheduler, run) for run in runs), "checkpoints")

    old.stop()
    handed_over_at = [stored(scheduler, run) for run in runs]
    start_worker(app)

    for run, row in zip(runs, handed_over_at, strict=True):
        assert run.wait_until_finished().result == "retry 0"
        assert (directory / run.id).read_text().split() == list(map(str, range(row + 3)))
        assert run.log_messages == [
            "draining: True",
            "The worker is shutting down and has stored the job's checkpoint, so the job goes "
            "back to the queue.",
            "draining: False",
        ]


def test_a_deploy_does_no_row_twice(scheduler, start_worker, tmp_path):
    deploy(scheduler, start_worker, tmp_path)


@pytest.mark.parametrize(("transport", "isolation"), [("memory", "thread")])
def test_a_deploy_hands_jobs_in_threads_over_too(scheduler, start_worker, tmp_path):
    deploy(scheduler, start_worker, tmp_path)


@pytest.mark.parametrize("transport", ["memory"])
def test_a_save_from_another_thread_or_task_hands_the_whole_job_over(scheduler, start_worker):
    def app(worker):
        @worker.job("ThreadJob")
        def with_thread(ctx):
            def keep_saving():
                with suppress(JobAborted):
                    for number in itertools.count(1):
                        ctx.save_checkpoint(number)
                        time.sleep(0.01)

            threading.Thread(target=keep_saving, daemon=True).start()
            while True:
                time.sleep(0.01)

        @worker.job("TaskJob")
        async def with_task(ctx):
            async def keep_saving():
                with suppress(JobAborted):
                    for number in itertools.count(1):
                        ctx.save_checkpoint(number)
                        await asyncio.sleep(0.01)

            await asyncio.gather(keep_saving(), asyncio.Event().wait())

    worker = start_worker(app, shutdown_timeout=600)
    runs = [scheduler.dispatch(name) for name in ("ThreadJob", "TaskJob")]
    scheduler.wait_until(lambda: all(stored(scheduler, run) for run in runs), "checkpoints")

    worker.stop()

    assert all("has stored the job's checkpoint" in run.log_messages[-1] for run in runs)


@pytest.mark.parametrize("transport", ["memory"])
def test_a_handover_that_reaches_the_handler_from_a_thread_spares_its_clean_up(
    scheduler, start_worker
):
    def export(ctx):
        try:
            with ThreadPoolExecutor() as pool:
                for number in itertools.count(1):
                    pool.submit(ctx.save_checkpoint, number).result()
        finally:
            try:
                raise OSError
            except OSError:
                time.sleep(0.5)  # The interruption for a handler that missed the exception is due.
            ctx.log("cleaned up")

    worker = start_worker(lambda worker: worker.add_job("ExportJob", export), shutdown_timeout=600)
    run = scheduler.dispatch("ExportJob")
    scheduler.wait_until(lambda: stored(scheduler, run), "a checkpoint")

    worker.stop()

    assert "cleaned up" in run.log_messages


@pytest.mark.parametrize("transport", ["memory"])
def test_a_job_that_knows_of_the_drain_can_finish_or_be_cancelled(scheduler, start_worker):
    def app(worker):
        @worker.job("BusyJob")
        def busy(ctx, is_endless):
            ctx.log("started")
            while not ctx.is_draining:
                pass
            ctx.log("draining")
            while is_endless and ctx.is_draining:
                pass

    worker = start_worker(app, shutdown_timeout=600, kill_grace=600)
    ending, endless = (scheduler.dispatch("BusyJob", each) for each in (False, True))
    ending.wait_for_log("started")
    endless.wait_for_log("started")

    worker.send_signal(STOP_SIGNAL)
    endless.wait_for_log("draining")
    endless.cancel()

    assert ending.wait_until_finished().status is Status.COMPLETED
    assert endless.wait_until_finished().status is Status.CANCELLED
    assert keys_of(scheduler, ending) == []
