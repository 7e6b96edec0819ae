"""The jobs of a chaos run. Workers import this, so it stays clear of pytest and pika."""

import asyncio
import os
import signal
import subprocess
import time
from functools import partial

from milvaion_worker import Defer
from milvaion_worker.runtime.attempt.runner import Runner
from milvaion_worker.runtime.limits import limiter, waits
from tests.chaos import limits
from tests.chaos.checkpoints import ROW_SECONDS

_NOTE_INTERVAL = 0.1
_RETRY_DELAY = 1
_LONG_RETRY_DELAY = 12
_MOST_ASLEEP = 3


def work(ctx, note):
    ends_at = time.monotonic() + ctx.data["seconds"]
    while (left := ends_at - time.monotonic()) > 0:
        time.sleep(min(left, _NOTE_INTERVAL))
        note()


def fail(ctx, note):
    work(ctx, note)
    raise ValueError("no such mailbox")


def fail_once(ctx, note):
    (work if ctx.retry_count else fail)(ctx, note)


def crash(ctx, note):
    _start_a_child()
    work(ctx, note)
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_cancel(ctx, note):
    _start_a_child()
    work(ctx, note)


def fail_once_and_wait(ctx, note):
    if not ctx.retry_count:
        note(due_at=time.monotonic() + _LONG_RETRY_DELAY)
        raise ConnectionError("the partner is down")


def defer(ctx, note):
    note(due_at=time.monotonic() + ctx.data["seconds"], is_deferred=True)
    raise Defer(ctx.data["seconds"])


def defer_once(journal, ctx, note):
    if journal.is_first_run(ctx):
        defer(ctx, note)


def import_rows(ctx, note):
    """Its first attempt fails half-way."""
    rows, first_row = round(ctx.data["seconds"] / ROW_SECONDS), ctx.checkpoint or 0
    note(first_row=first_row, next_row=first_row)
    for row in range(first_row, rows):
        if row == rows // 2 and not ctx.retry_count:
            raise ConnectionError("the source is down")
        time.sleep(ROW_SECONDS)
        note(next_row=row + 1)
        ctx.progress(row + 1, rows)
        ctx.save_checkpoint(row + 1)


def make_app(journal, worker_name, *, acks_early=False):
    handlers = {
        "Short": work,
        "Long": work,
        "Flaky": fail_once,
        "Failing": fail,
        "Crashing": crash,
        "Cancelled": wait_for_cancel,
        "Retried": fail_once_and_wait,
        "Deferred": partial(defer_once, journal),
        "CancelledWaiting": defer,
        "Concurrent": work,
        "Rated": work,
        "Import": import_rows,
    }

    def journaled(handler):
        def run(ctx):
            with journal.record(ctx, worker_name) as note:
                handler(ctx, note)

        return run

    def app(worker):
        for name, handler in handlers.items():
            delay = _LONG_RETRY_DELAY if handler is fail_once_and_wait else _RETRY_DELAY
            options = {"max_retries": 1, "base_retry_delay": delay, **limits.OPTIONS.get(name, {})}
            worker.add_job(name, journaled(handler), **options)
        _postpone_held_jobs_soon()
        if worker.options.transport == "kafka":
            _use_the_delay_topic_soon()
        if acks_early:
            _ack_before_running()

    return app


def _start_a_child():
    """It outlasts any chaos run, unless the worker ends it."""
    subprocess.Popen(["sleep", "3600"])


def _postpone_held_jobs_soon():
    """A run's lines are too short to reach the broker otherwise."""
    assert min(limiter.FEWEST_KEPT, waits.FRONT) > _MOST_ASLEEP
    limiter.FEWEST_KEPT = waits.FRONT = _MOST_ASLEEP


def _use_the_delay_topic_soon():
    """A run has too few waiting jobs to fill an instance, and they would all stay in its memory."""
    from milvaion_worker.transports.kafka import dispatcher

    assert dispatcher.MOST_ASLEEP > _MOST_ASLEEP
    dispatcher.MOST_ASLEEP = _MOST_ASLEEP


def _ack_before_running():
    """Break the worker on purpose, to show that the judge notices."""
    run = Runner._run

    async def ack_and_run(runner):
        acking = asyncio.create_task(runner.delivery.ack())
        runner.delivery.ack = lambda: asyncio.wait_for(acking, None)
        return await run(runner)

    Runner._run = ack_and_run
