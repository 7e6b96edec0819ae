"""A real Milvaion server, as the clients see it."""

import logging
from collections.abc import Collection
from functools import partial

from milvaion_worker.client.backend import RunHandle, Tracer
from milvaion_worker.client.dispatches import Dispatch
from milvaion_worker.client.records import DeadJob, Stats, decode_data
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.definitions import SHORTEST_DELAY, Definitions, owner_of
from milvaion_worker.client.rest.dispatcher import Dispatcher
from milvaion_worker.client.rest.http_pool import AsyncHttpPool, BlockingHttpPool, HttpPool
from milvaion_worker.client.rest.resending import send_until_known
from milvaion_worker.client.rest.runs import DelayedRun, OccurrenceRun
from milvaion_worker.client.rest.search import FoundRun, RunQuery, RunSearch
from milvaion_worker.client.rest.shapes import NO_TIME, FailedRow
from milvaion_worker.client.rest.tracker import RunTracker
from milvaion_worker.client.rest.workflows.runs import ENGINE_PASS_TIME, WorkflowRunHandle
from milvaion_worker.client.rest.workflows.triggering import WAIT_FOR_SYNC, Triggers
from milvaion_worker.errors import InvalidRequestError, NotFoundError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.payload import for_another_run, read_payload
from milvaion_worker.protocol.text import parse_time


class RestBackend:
    """If it `blocks`, none of its coroutines ever suspends."""

    longest_pause = 1.0
    """The most seconds between two polls of a run."""
    shortest_delay: float | None = SHORTEST_DELAY
    """`None` if the scheduler keeps any delay exactly."""
    wait_for_sync = WAIT_FOR_SYNC
    engine_pass_time = ENGINE_PASS_TIME
    is_local = False
    own_jobs: Collection[JobDefinition] = ()
    """Those of the client's worker, if it is in this process. They settle what a handler means."""
    tracer: Tracer | None = None

    def __init__(
        self, options: ClientOptions, *, blocks: bool, pool: HttpPool | None = None
    ) -> None:
        self.blocks = blocks
        self._pool = pool or (BlockingHttpPool() if blocks else AsyncHttpPool())
        warn = logging.getLogger("milvaion_worker").warning
        self._api = Api(options, self._pool, warn)
        self.worker_id = options.worker_id
        self._dispatchers: dict[str, Dispatcher] = {}
        self._triggers = Triggers(self._api, self.worker_id or "", self.wait_for_sync, warn)

    def check_job(self, target: Target) -> None:
        """Raise `InvalidRequestError` if a dispatch is sure to fail. Sends no request."""
        self._dispatcher_for(target)

    async def dispatch(self, dispatch: Dispatch) -> RunHandle:
        dispatcher = self._dispatcher_for(dispatch.target)
        send = partial(
            dispatcher.dispatch, dispatch.target.name, dispatch.raw_data, dispatch.due_at
        )
        return await (send_until_known(send, self.sleep) if dispatch.has_key else send())

    async def find_run(self, run_id: str) -> tuple[RunHandle, str]:
        """The run, and the name of its job."""
        if row := await self._api.occurrence(run_id):
            return OccurrenceRun(self._api, run_id), row.job_name or ""
        if (job := await self._api.job(run_id)) and not job.cron_expression:
            return DelayedRun(self._api, run_id, parse_time(job.execute_at)), job.job_type or ""
        raise NotFoundError(f"There is no run {run_id}.")

    async def find_runs(
        self, target: Target | None, status: Status | None, limit: int
    ) -> list[FoundRun]:
        name, worker_id = (target.name, target.worker_id) if target else (None, None)
        query = RunQuery(name, worker_id or self.worker_id, status, limit)
        return await RunSearch(self._api, query, blocks=self.blocks).run()

    def occurrence(self, occurrence_id: str) -> RunHandle:
        return OccurrenceRun(self._api, occurrence_id)

    def track(self, occurrence_ids: list[str]) -> RunTracker:
        return RunTracker(self._api, occurrence_ids, blocks=self.blocks)

    async def trigger(self, name: str, digest: str | None, raw_input: str) -> tuple[str, str]:
        """Returns the run's id, and the workflow's name as it was declared."""
        self._worker_of(Target(name))
        return await self._triggers.trigger(name, digest, raw_input)

    def workflow_run(self, run_id: str) -> WorkflowRunHandle:
        return WorkflowRunHandle(self._api, run_id, self.engine_pass_time)

    async def stats(self) -> Stats:
        counts = await self._api.dashboard()
        return Stats(
            queued=counts.queued_jobs,
            running=counts.running_jobs,
            completed=counts.completed_jobs,
            failed=counts.failed_jobs,
            cancelled=counts.cancelled_jobs,
            timed_out=counts.timed_out_jobs,
            dead=await self._api.count_unresolved(),
        )

    async def dead_jobs(self, limit: int) -> list[DeadJob]:
        rows = await self._api.unresolved(self.worker_id, limit)
        records = [await self._api.failed(row.id) for row in rows]
        return [_dead_job(record) for record in records if record]

    async def find_dead_job(self, dead_id: str) -> DeadJob:
        return _dead_job(await self._failed(dead_id))

    async def run_again(self, dead_id: str) -> RunHandle:
        record = await self._failed(dead_id)
        raw_data, worker_id = for_another_run(record.job_data or "{}"), owner_of(record)
        if Definitions(worker_id).is_named_for("delayed", record.job_display_name):
            # A delayed dispatch's one-off definition may be inactive, and will be pruned.
            name = record.job_name_in_worker or ""
            return await self._dispatcher_for(Target(name, worker_id)).dispatch(
                name, raw_data, None
            )
        occurrence_id = await self._api.trigger(record.job_id or "", raw_data, force=True)
        return OccurrenceRun(self._api, occurrence_id)

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None:
        await self._api.resolve(dead_id, action, note)

    async def sleep(self, seconds: float) -> None:
        await self._pool.sleep(seconds)

    async def close(self) -> None:
        await self._pool.close()

    def _worker_of(self, target: Target) -> str:
        if not (worker_id := target.worker_id or self.worker_id):
            raise InvalidRequestError(
                f"The client does not know which worker runs {target.name}. "
                "Set MILVAION_WORKER_ID, or pass worker_id."
            )
        return worker_id

    def _dispatcher_for(self, target: Target) -> Dispatcher:
        worker_id = self._worker_of(target)
        return self._dispatchers.get(worker_id) or self._dispatchers.setdefault(
            worker_id, Dispatcher(self._api, worker_id, self.shortest_delay)
        )

    async def _failed(self, dead_id: str) -> FailedRow:
        if record := await self._api.failed(dead_id):
            return record
        raise NotFoundError(f"There is no dead job {dead_id}. Its id is not that of its run.")


def _dead_job(record: FailedRow) -> DeadJob:
    return DeadJob(
        id=record.id,
        job_name=record.job_name_in_worker or "",
        occurrence_id=record.occurrence_id or "",
        data=decode_data(record.job_data),
        error=record.exception or "",
        retry_count=record.retry_count,
        failed_at=parse_time(record.failed_at) or NO_TIME,
        resolved=record.resolved,
        raw_data=read_payload(record.job_data).raw_data,
    )
