"""What the supervisor needs from every kind of isolation."""

import asyncio
from dataclasses import dataclass
from math import inf
from typing import Protocol, Self

from milvaion_worker.errors import AbortReason
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.outcomes import HandlerOutcome


@dataclass(eq=False, slots=True)
class SharedSlot:
    """A slot whose jobs all run in one process."""

    size: int
    jobs_left: float
    """How many more its process may start."""
    is_reduced: bool
    """Its jobs have lost an earlier process, and run with fewer neighbours than is usual."""
    jobs: int = 0

    @classmethod
    def for_job(cls, job: Job, size: int) -> Self:
        return cls(size, job.jobs_per_process or inf, is_reduced=size < job.concurrency)

    @property
    def has_room(self) -> bool:
        return self.jobs < self.size and self.jobs_left > 0

    @property
    def is_reusable(self) -> bool:
        return self.jobs_left > 0 and not self.is_reduced


class Reservation(Protocol):
    """A process or a thread for one attempt."""

    ready: asyncio.Future[None]
    """Done once the process or thread exists. If the system refuses, the executor keeps trying."""

    @property
    def pid(self) -> int | None:
        """That of the process which runs the attempt, while `run` is in progress."""

    async def stack(self) -> str:
        """Where the job is now, found without disturbing it. Call this during `run`."""

    async def run(
        self, request: RunRequest, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        """Run the attempt. Once `stop` is done, end it soon and return `Interrupted`."""

    def announce_drain(self, drain: Drain) -> None:
        """Let the job know without interrupting it. This may come just before `run`."""

    def kill(self, because: str) -> None:
        """Cut short the grace of a job that was told to stop."""

    def still_running(self) -> asyncio.Future[HandlerOutcome] | None:
        """After `run`: if the handler could not be stopped, a future that is done when it ends."""

    def close(self) -> None:
        """Release the reservation. Always call this, whether or not it became ready or ran."""


class Executor(Protocol):
    async def serve(self) -> None:
        """Run until cancelled. Raises if no more jobs can be run."""

    async def wait_until_ready(self) -> None:
        """Call this while `serve` runs. Raises if the app's jobs cannot run this way at all."""

    def reserve(self, job: Job, shared: SharedSlot | None = None) -> Reservation: ...

    def why_unavailable(self) -> str:
        """What keeps jobs from starting. Empty if nothing does."""

    def why_stuck(self) -> str:
        """Like `why_unavailable`, but only for causes that restarting the worker would cure."""

    async def close(self) -> None:
        """Let idle processes close their dependencies."""
