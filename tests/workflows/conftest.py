import contextlib

import pytest

from milvaion_worker import Client, Worker, WorkerOptions
from milvaion_worker.client.rest import session
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.backend import RestBackend
from milvaion_worker.client.rest.http_pool import BlockingHttpPool
from milvaion_worker.client.rest.workflows import triggering
from milvaion_worker.client.rest.workflows.pruning import plan_pruning, prune
from milvaion_worker.client.rest.workflows.sync import WorkflowSync
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.options.worker import client_options_of
from milvaion_worker.worker import app_of
from tests.support.rest import workflow_endpoints
from tests.support.rest.store import COMPLETED, QUEUED
from tests.workflows import shop


class Replica:
    """One process of a deploy. `declare(worker)` adds the jobs and returns the workflow."""

    def __init__(self, api, declare, **options):
        worker = Worker(WorkerOptions(worker_id="shop", **api.options))
        self.workflow = declare(worker, **options)
        self.pool = BlockingHttpPool()
        self._api, self._app = (
            Api(client_options_of(worker.options), self.pool, print),
            app_of(worker),
        )
        self._sync = WorkflowSync(self._api, self._app)

    def plan(self):
        return list(map(str, complete(self._sync.plan())))

    def sync(self):
        made = []
        complete(self._sync.run(made.append))
        return list(map(str, made))

    def prune(self):
        """Whether each that it tried was deleted, by its name without the digest."""

        async def run(api):
            removals = prune(api, await plan_pruning(api, self._app))
            return {each.version.title[:-13]: is_made async for each, is_made in removals}

        return complete(run(self._api.workflows))

    def close(self):
        complete(self.pool.close())


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(session, "_PAUSES", (0, 0))
    monkeypatch.setattr(triggering, "_PAUSES_BEFORE_LOOKUPS", (0, 0))
    monkeypatch.setattr(RestBackend, "wait_for_sync", 0)
    monkeypatch.setattr(RestBackend, "engine_pass_time", 0)


@pytest.fixture
def replica(api):
    api.store.workers["shop"] = list(shop.JOBS)
    with contextlib.ExitStack() as exits:
        yield lambda declare=shop.declare_invoice, **options: exits.enter_context(
            contextlib.closing(Replica(api, declare, **options))
        )


@pytest.fixture
def client(api):
    with Client(**api.options, worker_id="shop") as client:
        yield client


@pytest.fixture
def play(api):
    """`play(PriceJob='{"cents": 5}')` completes these jobs whenever the engine sends them.

    It returns the data that each has received.
    """

    def play(**results):
        received = {}
        for _ in range(10):
            workflow_endpoints.make_pass(api.store)
            for row in api.store.occurrences.values():
                if row["status"] == QUEUED and row["jobName"] in results:
                    received[row["jobName"]] = row["jobData"]
                    api.store.end(row["id"], COMPLETED, result=results[row["jobName"]])
        return received

    return play
