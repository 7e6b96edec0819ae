import asyncio
import json
import subprocess
import sys
import threading

import cloudpickle
import django
import pytest

from tests.support.waiting import DEADLINE

POOLS = [{"OPTIONS": {"pool": {"min_size": 2}}}] if django.VERSION >= (5, 1) else []


def set_up_django(worker, database):
    from django.conf import settings

    from milvaion_worker.contrib.django import install

    settings.configure(DATABASES={"default": database, "other": dict(database)})
    install(worker)


def backend_pid(_ctx=None):
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


async def async_backend_pid(_ctx=None):
    from asgiref.sync import sync_to_async

    return await sync_to_async(backend_pid)()


def result_of(scheduler, name):
    finished = scheduler.dispatch(name).wait_until_finished()
    assert finished.error is None
    return json.loads(finished.result)


@pytest.fixture
def in_new_interpreter(postgres, tmp_path):
    """Django's settings are global, and are set once."""

    def run(scenario, **changes):
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        program = "import pickle, sys; run, db = pickle.load(sys.stdin.buffer); run(db)"
        pickled = cloudpickle.dumps((scenario, postgres.django_database() | changes))
        subprocess.run([sys.executable, "-c", program], input=pickled, check=True, timeout=DEADLINE)

    return run


@pytest.mark.parametrize("changes", [{}, *POOLS], ids=str)
def test_jobs_neither_use_nor_close_what_was_opened_before_the_fork(in_new_interpreter, changes):
    def scenario(database):
        import gc

        from django.db import connection, transaction

        from milvaion_worker import Worker, WorkerOptions
        from milvaion_worker.testing import LocalScheduler, run_job

        worker = Worker(WorkerOptions(worker_id="shop", default_max_retries=0))

        @worker.around_job
        def earlier_hook(ctx):
            assert ctx.job.name == "HereJob" or backend_pid() not in before_fork
            yield
            gc.collect()

        set_up_django(worker, database)
        worker.add_job("PlainJob", backend_pid)
        worker.add_job("AsyncJob", async_backend_pid)
        worker.add_job("HereJob", backend_pid)
        before_fork = [backend_pid(), asyncio.run(async_backend_pid())]

        with transaction.atomic():  # As in a Django TestCase.
            with LocalScheduler(worker) as scheduler:
                runs = [scheduler.dispatch(name) for name in ("PlainJob", "AsyncJob") * 2]
                ended = [run.wait(30) for run in runs]
            assert run_job(worker, "HereJob").result == before_fork[0]
            assert connection.is_usable()

        assert [run.error for run in ended] == [None] * 4
        assert len({*before_fork, *(run.result for run in ended)}) == 6
        assert [backend_pid(), asyncio.run(async_backend_pid())] == before_fork

    in_new_interpreter(scenario, **changes)


def test_a_reused_process_keeps_its_connection_until_that_is_stale(
    postgres, scheduler, start_worker
):
    database = postgres.django_database() | {"CONN_MAX_AGE": None}

    def app(worker):
        set_up_django(worker, database)
        worker.add_job("PlainJob", backend_pid)
        worker.add_job("AsyncJob", async_backend_pid)

    start_worker(app, jobs_per_process=0, default_max_retries=0)

    for name in ("PlainJob", "AsyncJob"):
        first = result_of(scheduler, name)
        assert result_of(scheduler, name) == first
        postgres.execute("select pg_terminate_backend(%s, 30000)", first)
        assert result_of(scheduler, name) != first


@pytest.mark.parametrize("isolation", ["thread"])
def test_in_threads_a_dropped_connection_fails_no_other_job(
    postgres, scheduler, start_worker, gate
):
    database = postgres.django_database() | {"CONN_MAX_AGE": None}

    def app(worker):
        set_up_django(worker, database)
        worker.add_job("AsyncJob", async_backend_pid)

        @worker.job("LongJob")
        async def long(ctx):
            ctx.log("connected", data={"pid": await async_backend_pid()})
            gate.wait()
            return await async_backend_pid()

    start_worker(app, default_max_retries=0, max_parallel_jobs=2)
    long = scheduler.dispatch("LongJob")
    its_pid = long.wait_for_log("connected")["data"]["pid"]

    postgres.execute("select pg_terminate_backend(%s, 30000)", result_of(scheduler, "AsyncJob"))

    assert result_of(scheduler, "AsyncJob") != its_pid
    gate.open()
    assert long.wait_until_finished().result == str(its_pid)


@pytest.mark.parametrize("handler", [backend_pid, async_backend_pid])
@pytest.mark.parametrize("isolation", ["fork", "spawn", "thread"])
def test_a_connection_ends_with_its_job_by_default(
    postgres, scheduler, start_worker, isolation, handler
):
    database = postgres.django_database()

    def app(worker):
        set_up_django(worker, database)
        worker.add_job("QueryJob", handler)

    start_worker(app, jobs_per_process=0, isolation=isolation)

    pid = result_of(scheduler, "QueryJob")

    scheduler.wait_until(
        lambda: not postgres.execute("select 1 from pg_stat_activity where pid = %s", pid),
        "the connection to end",
    )


def test_a_dispatch_waits_for_the_commit_and_a_rollback_drops_it(in_new_interpreter):
    def scenario(database):
        from django.db import transaction

        from milvaion_worker import Status, Worker, WorkerOptions
        from milvaion_worker.contrib.django import dispatch_on_commit
        from milvaion_worker.testing import LocalScheduler

        class Recording(LocalScheduler):
            def dispatch(self, *arguments, **options):
                runs.append(super().dispatch(*arguments, **options))

        class Async:
            async def dispatch(self, name, data=None): ...

        runs = []
        worker = Worker(WorkerOptions(worker_id="shop"))
        set_up_django(worker, database)
        worker.add_job("EchoJob", lambda ctx: ctx.data)

        with Recording(worker) as client:
            with transaction.atomic():
                dispatch_on_commit(client, "EchoJob", {"order": "rolled back"})
                transaction.set_rollback(True)
            with transaction.atomic(using="other"):
                data = {"order": 1}
                dispatch_on_commit(client, "EchoJob", data, using="other")
                data["order"] = "changed later"
                with pytest.raises(ValueError, match="allow_secret_references"):
                    dispatch_on_commit(client, "EchoJob", "{{secret:x}}", using="other")
                assert runs == []
            dispatch_on_commit(client, "EchoJob", delay=3600)

            committed, delayed = runs
            assert committed.wait(30).result == {"order": 1}
            assert delayed.status() is Status.QUEUED
            for order in (2, 3):
                dispatch_on_commit(client, "EchoJob", order, idempotency_key="receipt")
                assert runs[-1].wait(30).result == 2
        with pytest.raises(TypeError, match="not an async one"):
            dispatch_on_commit(Async(), "EchoJob")

    in_new_interpreter(scenario)


def test_a_wrong_dispatch_is_refused_while_the_transaction_can_still_roll_back(in_new_interpreter):
    def scenario(database):
        from unittest.mock import create_autospec

        from django.db import transaction

        from milvaion_worker import AsyncClient, Client, InvalidRequestError, Worker, WorkerOptions
        from milvaion_worker.contrib.django import dispatch_on_commit
        from milvaion_worker.testing import LocalScheduler

        worker = Worker(WorkerOptions(worker_id="shop"))
        set_up_django(worker, database)
        worker.add_job("EchoJob", lambda ctx: ctx.data)
        mock = create_autospec(Client)

        with LocalScheduler(worker) as local, transaction.atomic():
            for client, name, options, error, message in [
                (local, "EchoJob", {"countdown": 60}, TypeError, "countdown"),
                (mock, "EchoJob", {"countdown": 60}, TypeError, "countdown"),
                (mock, "EchoJob", {"delay": -1}, InvalidRequestError, "delay"),
                (mock, "EchoJob", {"idempotency_key": ""}, InvalidRequestError, "is empty"),
                (local, "EchoJob", {"max_attempts": 0}, InvalidRequestError, "max_attempts"),
                (local, "", {}, InvalidRequestError, "name"),
                (local, "EchoJbo", {}, InvalidRequestError, "Did you mean"),
                (Client("http://127.0.0.1:1"), "EchoJob", {}, InvalidRequestError, "worker_id"),
                (create_autospec(AsyncClient), "EchoJob", {}, TypeError, "not an async one"),
            ]:
                with pytest.raises(error, match=message):
                    dispatch_on_commit(client, name, **options)
            dispatch_on_commit(mock, "EchoJob", {"n": 1}, delay=60)
            mock.dispatch.assert_not_called()

        mock.dispatch.assert_called_once_with("EchoJob", {"n": 1}, delay=60)

    in_new_interpreter(scenario)


@pytest.mark.parametrize("isolation", ["fork"])
def test_a_job_does_not_close_the_connection_of_its_neighbour(
    postgres, scheduler, start_worker, gate
):
    database = postgres.django_database()

    def app(worker):
        set_up_django(worker, database)

        @worker.job("QueryJob", concurrency_per_process=2)
        async def query(ctx, waits=False):
            ctx.log("connected", data={"pid": await async_backend_pid()})
            if waits:
                await gate.wait_on_loop()
            return await async_backend_pid()

    start_worker(app, default_max_retries=0)
    long = scheduler.dispatch("QueryJob", True)
    its_pid = long.wait_for_log("connected")["data"]["pid"]

    other_pid = result_of(scheduler, "QueryJob")

    scheduler.wait_until(
        lambda: not postgres.execute("select 1 from pg_stat_activity where pid = %s", other_pid),
        "the finished job's connection to end",
    )
    gate.open()
    assert long.wait_until_finished().result == str(its_pid)


def test_a_shared_event_loop_does_not_wait_for_a_query_that_a_job_left_running(
    postgres, scheduler, start_worker, gate
):
    database = postgres.django_database()

    def app(worker):
        from asgiref.sync import sync_to_async

        set_up_django(worker, database)
        left_running = []

        @worker.job("QueryJob", concurrency_per_process=2)
        async def query(ctx):
            has_begun = threading.Event()
            slow_query = sync_to_async(lambda: (has_begun.set(), gate.wait()))
            left_running.append(asyncio.create_task(slow_query()))
            return await asyncio.to_thread(has_begun.wait)

    start_worker(app, default_max_retries=0)

    assert result_of(scheduler, "QueryJob") is True
    gate.open()
