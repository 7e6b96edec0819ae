"""What a client needs of a scheduler: the REST API, or the embedded one."""

from typing import Protocol

from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.protocol.outcomes import Status


class RunHandle(Protocol):
    id: str

    async def status(self) -> Status: ...

    async def logs(self) -> list[LogLine]: ...

    async def cancel(self) -> bool: ...

    async def outcome(self, deadline: float) -> RunResult | Status:
        """The result, or the status while the run is unfinished. `deadline` is monotonic time."""


class Backend(Protocol):
    """Behind a blocking client, none of these coroutines ever suspends."""

    longest_pause: float
    """The most seconds between two polls of a run."""

    def check_job(self, name: str) -> None:
        """Raise `InvalidRequestError` if a dispatch is sure to fail. Sends no request."""

    async def dispatch(self, name: str, raw_data: str, delay: float) -> RunHandle: ...

    async def find_run(self, run_id: str) -> RunHandle: ...

    async def stats(self) -> Stats: ...

    async def dead_jobs(self, limit: int) -> list[DeadJob]: ...

    async def find_dead_job(self, dead_id: str) -> DeadJob: ...

    async def run_again(self, dead_id: str) -> RunHandle: ...

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...
