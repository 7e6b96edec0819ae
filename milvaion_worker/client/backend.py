"""What a client needs of a scheduler: the REST API, or the embedded one."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from milvaion_worker.client.dispatches import Dispatch
from milvaion_worker.client.records import DeadJob, LogLine, Stats, StoredResult
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.protocol.outcomes import Status

Tracer: TypeAlias = Callable[[str], AbstractContextManager[Mapping[str, str]]]
"""Surrounds the sending of the named job, and yields the headers that carry the trace."""


class RunHandle(Protocol):
    id: str

    async def status(self) -> Status: ...

    async def logs(self) -> list[LogLine]: ...

    async def cancel(self) -> bool: ...

    async def outcome(self, deadline: float) -> StoredResult | Status:
        """The result, or the status while the run is unfinished. `deadline` is monotonic time."""


class Backend(Protocol):
    """Behind a blocking client, none of these coroutines ever suspends."""

    longest_pause: float
    """The most seconds between two polls of a run."""
    is_local: bool
    worker_id: str | None
    own_jobs: Collection[JobDefinition]
    """Those of the client's worker, if it is in this process. They settle what a handler means."""
    tracer: Tracer | None

    def check_job(self, target: Target) -> None:
        """Raise `InvalidRequestError` if a dispatch is sure to fail. Sends no request."""

    async def dispatch(self, dispatch: Dispatch) -> RunHandle: ...

    async def find_run(self, run_id: str) -> tuple[RunHandle, str]:
        """The run, and the name of its job."""

    async def stats(self) -> Stats: ...

    async def dead_jobs(self, limit: int) -> list[DeadJob]: ...

    async def find_dead_job(self, dead_id: str) -> DeadJob: ...

    async def run_again(self, dead_id: str) -> RunHandle: ...

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...
