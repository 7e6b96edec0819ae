import asyncio
import contextlib
import inspect
import sys

import cloudpickle
import pytest

from milvaion_worker import AsyncBatch, AsyncClient, AsyncRun, AsyncWorkflowRun, Client
from milvaion_worker.client.rest import dispatcher, resending, session
from tests.support.dev_server import DevServer
from tests.support.rest.wiring import wire


class Awaited:
    """Calls an `AsyncClient`, or its runs and batches, as if they were the blocking ones."""

    def __init__(self, target, runner):
        self._target = target
        self._runner = runner

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not inspect.iscoroutinefunction(member):
            return member

        def call(*arguments, **options):
            return self._wrapped(self._runner.run(member(*arguments, **options)))

        return call

    def _wrapped(self, result):
        if isinstance(result, list):
            return list(map(self._wrapped, result))
        is_async = isinstance(result, AsyncRun | AsyncBatch | AsyncWorkflowRun)
        return Awaited(result, self._runner) if is_async else result


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(session, "_PAUSES", (0, 0))
    monkeypatch.setattr(resending, "_PAUSES", (0, 0))
    monkeypatch.setattr(dispatcher, "_WAIT_FOR_WORKER", 0)


@pytest.fixture
def awaited():
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield lambda target: Awaited(target, runner)


@pytest.fixture
def client_class():
    return Client


@pytest.fixture
def connect(api, client_class, awaited):
    """`connect(**options)` returns a client of the stand-in."""

    def connect(**options):
        client = client_class(**api.options | {"worker_id": "shop"} | options)
        client = awaited(client) if client_class is AsyncClient else client
        return clients.enter_context(contextlib.closing(client))

    with contextlib.ExitStack() as clients:
        yield connect


@pytest.fixture
def live_client(api, scheduler, connect):
    """Its dispatches reach the real workers that the test starts."""
    wire(api, scheduler)
    return connect(worker_id=scheduler.worker_id)


@pytest.fixture
def connect_to_dev(sandbox, waiter, tmp_path, client_class, awaited):
    """`connect_to_dev(app)` returns a client of `dev`, after `app(worker)` has added its jobs."""

    def connect(app):
        cloudpickle.register_pickle_by_value(sys.modules[app.__module__])
        (tmp_path / "app.py").write_text(
            "import pickle\n"
            "from milvaion_worker import Worker, WorkerOptions\n"
            "worker = Worker(WorkerOptions(worker_id='shop', max_parallel_jobs=4))\n"
            f"pickle.loads({cloudpickle.dumps(app)!r})(worker)\n"
        )
        dev = exits.enter_context(contextlib.closing(DevServer(sandbox, waiter, tmp_path)))
        client = client_class(dev.url, worker_id="shop")
        client = awaited(client) if client_class is AsyncClient else client
        return exits.enter_context(contextlib.closing(client))

    with contextlib.ExitStack() as exits:
        yield connect


@pytest.fixture
def client(connect):
    return connect()
