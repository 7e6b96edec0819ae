"""Every timeout says where the job was."""

import asyncio
import contextlib
import re
import socket
import threading
import time
from typing import Annotated

import pytest

from milvaion_worker import Depends
from tests.support.messages import Status


def read_a_reply():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


async def await_a_reply():
    await asyncio.Event().wait()


async def connect():
    await await_a_reply()
    yield


def on_a_socket(ctx):
    read_a_reply()


def on_a_lock(ctx):
    with (lock := threading.Lock()), lock:
        pass


def swallowing_the_abort(ctx):
    with contextlib.suppress(BaseException):
        while True:
            time.sleep(0.01)
            ctx.raise_if_aborted()


async def awaiting(ctx):
    await await_a_reply()


async def blocking_the_loop(ctx):
    read_a_reply()


async def ignoring_the_cancel(ctx):
    while True:
        with contextlib.suppress(BaseException):
            await await_a_reply()


async def in_a_dependency(ctx, connection: Annotated[None, Depends(connect)]):
    pass


async def in_a_task_group(ctx):
    async with asyncio.TaskGroup() as group:
        for _ in range(100):
            group.create_task(await_a_reply())


STACKS = {
    in_a_task_group: ["in_a_task_group", "await_a_reply"],
    on_a_socket: ["read_a_reply", "on_a_socket"],
    on_a_lock: ["on_a_lock"],
    swallowing_the_abort: ["swallowing_the_abort"],
    awaiting: ["await_a_reply", "awaiting"],
    blocking_the_loop: ["read_a_reply", "blocking_the_loop"],
    ignoring_the_cancel: ["await_a_reply", "ignoring_the_cancel"],
    in_a_dependency: ["await_a_reply", "connect"],
}


@pytest.mark.parametrize("isolation", ["fork", "spawn", "thread"])
def test_the_error_of_a_timeout_holds_the_jobs_stack(scheduler, start_worker, isolation):
    def app(worker):
        for handler in STACKS:
            worker.add_job(handler.__name__, handler, execution_timeout=2)

    start_worker(app, isolation=isolation, kill_grace=0.3, max_parallel_jobs=len(STACKS))

    occurrences = [scheduler.dispatch(handler.__name__) for handler in STACKS]

    for occurrence, functions in zip(occurrences, STACKS.values(), strict=True):
        assert occurrence.wait_until_finished().status is Status.TIMED_OUT
        named = re.findall(r"line \d+ in (\w+)", occurrence.error)
        assert [name for name in named if name in globals()] == functions
        assert "invoker.py" not in occurrence.error
        assert "selectors.py" not in occurrence.error


def test_a_forked_job_that_waits_for_a_thread_shows_where_that_is(scheduler, start_worker):
    async def export(ctx):
        await asyncio.to_thread(read_a_reply)

    start_worker(lambda worker: worker.add_job("ExportJob", export, execution_timeout=2))

    error = scheduler.dispatch("ExportJob").wait_until_finished().error

    assert re.search(r" in export\nAnother thread:\n.* in read_a_reply\n", error)
