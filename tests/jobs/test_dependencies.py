import asyncio
import contextlib
import functools
import os
import sqlite3
from dataclasses import dataclass
from typing import Annotated

import pytest

from milvaion_worker import ConfigurationError, Depends, Status
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.waiting import DEADLINE


def sync_factory(steps):
    try:
        yield "db"
        steps.append("commit")
    except ValueError:
        steps.append("rollback")


async def async_factory(steps):
    await asyncio.sleep(0)
    try:
        yield "db"
        steps.append("commit")
    except ValueError:
        steps.append("rollback")


@pytest.mark.parametrize(
    "make",
    [
        sync_factory,
        async_factory,
        contextlib.contextmanager(sync_factory),
        contextlib.asynccontextmanager(async_factory),
        lambda steps: sync_factory(steps),
    ],
)
def test_a_dependency_sees_the_failure_and_cannot_swallow_it(worker, make):
    steps = []

    @worker.job("SaveJob")
    def save(ctx, text: str, db: Annotated[str, Depends(functools.partial(make, steps))]):
        return [db, int(text)]

    assert run_job(worker, "SaveJob", "1").result == ["db", 1]
    assert run_job(worker, "SaveJob", "x").status is Status.FAILED
    assert steps == ["commit", "rollback"]


def test_a_transaction_is_committed_by_the_time_of_completed(worker, tmp_path):
    def transaction():
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db, db:
            db.execute("create table if not exists rows (n)")
            yield db

    @worker.job("SaveJob", max_retries=0)
    def save(ctx, n: int, db: Annotated[sqlite3.Connection, Depends(transaction)]):
        db.execute("insert into rows values (?)", (n,))
        return object() if n == 2 else 1 / n

    with LocalScheduler(worker) as scheduler:
        ends = [scheduler.dispatch("SaveJob", n).wait(DEADLINE).status for n in (0, 2, 1)]
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
            assert db.execute("select n from rows").fetchall() == [(1,)]
    assert ends == [Status.FAILED, Status.FAILED, Status.COMPLETED]


def test_a_failed_commit_fails_the_attempt(worker):
    def transaction():
        yield
        raise OSError("disk full")

    @worker.job("SaveJob")
    def save(ctx, db: Annotated[None, Depends(transaction)]):
        return "saved"

    attempt = run_job(worker, "SaveJob")

    assert attempt.error.startswith("OSError: disk full")
    assert attempt.retry_in == 5


def test_hooks_surround_dependencies_which_are_shared_and_close_in_reverse(worker):
    steps = []

    def step(name):
        steps.append(f"+{name}")
        yield
        steps.append(f"-{name}")

    def pool():
        yield from step("pool")

    def session(ctx, _: Annotated[None, Depends(pool)]):
        yield from step(ctx.job.name)

    @worker.around_job
    def hook(ctx):
        yield from step("hook")

    @worker.job("SaveJob")
    def save(ctx, a: Annotated[None, Depends(session)], b: Annotated[None, Depends(pool)]):
        steps.append("job")

    run_job(worker, "SaveJob")

    assert steps == ["+hook", "+pool", "+SaveJob", "job", "-SaveJob", "-pool", "-hook"]


def test_an_async_connection_stays_warm_and_is_closed_with_its_process(worker, tmp_path):
    async def echo(reader, writer):
        async for line in reader:
            writer.write(line)

    async def connect():
        server = await asyncio.start_server(echo, "127.0.0.1", 0)
        yield await asyncio.open_connection(*server.sockets[0].getsockname())
        (tmp_path / str(os.getpid())).touch()

    @worker.job("PingJob", jobs_per_process=2, max_retries=0)
    async def ping(ctx, link: Annotated[tuple, Depends(connect, scope="process")]):
        reader, writer = link
        writer.write(b"ping\n")
        await reader.readline()
        return [os.getpid(), writer.get_extra_info("sockname")]

    with LocalScheduler(worker) as scheduler:
        first, second, third = (scheduler.dispatch("PingJob").wait(DEADLINE).result for _ in "123")

    assert first == second != third
    assert {int(path.name) for path in tmp_path.iterdir()} == {first[0], third[0]}


def test_overrides_reach_a_replacements_own_dependencies(worker):
    def url():
        return "production"

    def client():
        return "real"

    def fake(url: Annotated[str, Depends(url)], real: Annotated[str, Depends(client)]):
        return f"fake of {real} on {url}"

    @worker.job("CallJob")
    def call(ctx, client: Annotated[str, Depends(client)]):
        return client

    overrides = {client: fake, url: lambda: "test"}
    assert run_job(worker, "CallJob", overrides=overrides).result == "fake of real on test"
    with pytest.raises(ConfigurationError, match="lambda: value"):
        run_job(worker, "CallJob", overrides={client: "fake"})


def test_a_factory_that_cannot_be_hashed_is_refused_with_the_remedy():
    @dataclass
    class Opener:
        def __call__(self):
            pass

    with pytest.raises(ConfigurationError, match="frozen dataclass"):
        Depends(Opener())


def test_an_override_that_replaces_nothing_is_refused(worker):
    @worker.job("SaveJob")
    def save(ctx, db: Annotated[dict, Depends(dict)]):
        return db

    worker.add_job("PingJob", lambda ctx: "pong")

    assert run_job(worker, "PingJob", overrides={dict: list}).result == "pong"
    with pytest.raises(ConfigurationError, match="No job depends on sync_factory"):
        run_job(worker, "SaveJob", overrides={sync_factory: list})


@pytest.mark.parametrize(
    "slip", [Annotated[dict, Depends], Annotated[dict, Depends(dict)] | None, Depends(dict)]
)
def test_a_misplaced_marker_does_not_turn_a_dependency_into_the_data(worker, slip):
    def save(ctx, db: slip):
        pass

    with pytest.raises(ConfigurationError, match=r"Write `db: Annotated\[T, Depends\(factory"):
        worker.add_job("SaveJob", save)


def test_optional_data_behind_a_dependency_is_refused_rather_than_dropped(worker):
    def save(ctx, db: Annotated[dict, Depends(dict)], rows: list | None = None):
        pass

    with pytest.raises(ConfigurationError, match="'rows' follows a dependency"):
        worker.add_job("SaveJob", save)
