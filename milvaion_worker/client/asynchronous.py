"""The operations of a client. `Client` and `LocalScheduler` run these same coroutines."""

import json
import math
import time
import uuid
from typing import Any, Self

from milvaion_worker.client.backend import Backend, RunHandle
from milvaion_worker.client.connecting import Connecting
from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.errors import (
    ClientError,
    ConfigurationError,
    InvalidRequestError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from milvaion_worker.jobs.data.dispatch_data import dispatch_data, refuse_secret_references
from milvaion_worker.options import Duration, kinds, seconds
from milvaion_worker.options.fields import checked
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.outcomes import Status

_FIRST_PAUSE = 0.02
_DELAY = kinds.duration(at_most=364 * 86400, why=" (364 days)").optional()
_NOTE = kinds.matching(r"[^\x00\ud800-\udfff]*", "text with no NUL or lone surrogate").optional()
_ATTEMPTS = kinds.whole_number(1, INT32_MAX).optional()


class AsyncRun:
    """One dispatch of a job, through all its retries."""

    def __init__(self, backend: Backend, handle: RunHandle) -> None:
        self.id = handle.id
        """The id that `get_run` takes. It is the occurrence's id unless the run was delayed."""
        self._backend = backend
        self._handle = handle

    async def status(self) -> Status:
        return await self._handle.status()

    async def logs(self) -> list[LogLine]:
        """Oldest first."""
        return await self._handle.logs()

    async def cancel(self) -> bool:
        """`False` if the run had ended in another way. Milvaion cannot cancel a queued run."""
        return await self._handle.cancel()

    async def wait(self, timeout: Duration | None = None) -> RunResult:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        deadline = time.monotonic() + (math.inf if timeout is None else seconds(timeout))
        pause = _FIRST_PAUSE
        while True:
            try:
                if isinstance(seen := await self._handle.outcome(deadline), RunResult):
                    return seen
                state = f"is still {seen.name}."
            except UnavailableError as error:
                state = f"could not be read. {error}"
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"The run {self.id} {state}")
            await self._backend.sleep(min(pause, left))
            pause = min(2 * pause, self._backend.longest_pause)

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"


class AsyncClient(Connecting):
    """Dispatches and follows jobs from async code. It serves any number of event loops."""

    _blocks = False

    async def dispatch(
        self,
        name: str,
        data: Any = None,
        *,
        delay: Duration | None = None,
        max_attempts: int | None = None,
        allow_secret_references: bool = False,
    ) -> AsyncRun:
        """Have the job `name` run. `max_attempts` replaces its `max_retries` for this run."""
        request = checked_dispatch(name, data, delay, max_attempts, allow_secret_references)
        return AsyncRun(self._backend, await self._backend.dispatch(*request))

    async def get_run(self, run_id: str | uuid.UUID) -> AsyncRun:
        return AsyncRun(self._backend, await self._backend.find_run(_id_of("run", run_id)))

    async def stats(self) -> Stats:
        return await self._backend.stats()

    async def dead_jobs(self, limit: int = 100) -> list[DeadJob]:
        """The unresolved dead jobs, newest first."""
        return await self._backend.dead_jobs(_argument("limit", limit, kinds.whole_number(1)))

    async def get_dead_job(self, dead_id: str | uuid.UUID) -> DeadJob:
        return await self._backend.find_dead_job(_id_of("dead job", dead_id))

    async def retry_dead_job(
        self, dead_id: str | uuid.UUID, *, allow_secret_references: bool = False
    ) -> AsyncRun:
        """Dispatch a dead job's data again as a new run, and resolve the dead job."""
        dead = await self.get_dead_job(dead_id)
        if dead.resolved:
            raise RefusedError(f"The dead job {dead.id} was already retried or resolved.")
        if not allow_secret_references:
            refuse_secret_references(json.dumps(dead.data, ensure_ascii=False))
        run = AsyncRun(self._backend, await self._backend.run_again(dead.id))
        try:
            await self._backend.resolve(dead.id, "Retried", f"New occurrence {run.id}")
        except ClientError as error:
            # The bare error would suggest that the retry failed, and invite a second one.
            raise ClientError(
                f"The dead job {dead.id} runs again as {run.id}, but is not resolved yet. {error}"
            ) from None
        return run

    async def resolve_dead_job(self, dead_id: str | uuid.UUID, note: str | None = None) -> None:
        """Mark a dead job as resolved without running it."""
        note = _argument("note", note, _NOTE)
        # Milvaion reports success for an id that it does not know.
        dead = await self.get_dead_job(dead_id)
        await self._backend.resolve(dead.id, "Resolved", note)

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()


def async_client_on(backend: Backend) -> AsyncClient:
    client = AsyncClient.__new__(AsyncClient)
    client._backend = backend
    return client


def checked_dispatch(
    name: str,
    data: Any,
    delay: Duration | None,
    max_attempts: int | None,
    allow_secret_references: bool,
) -> tuple[str, str, float]:
    """The name, the JSON and the delay, as a backend takes them. Raises `InvalidRequestError`."""
    raw_data = dispatch_data(
        data,
        max_attempts=_argument("max_attempts", max_attempts, _ATTEMPTS),
        allow_secret_references=allow_secret_references,
    )
    return _argument("name", name, kinds.TEXT), raw_data, _argument("delay", delay, _DELAY) or 0


def _argument(name: str, value: Any, kind: kinds.Kind) -> Any:
    try:
        return checked(name, value, kind)
    except ConfigurationError as error:
        raise InvalidRequestError(str(error)) from None


def _id_of(what: str, given: object) -> str:
    try:
        found = uuid.UUID(str(given).strip())
    except ValueError:
        raise NotFoundError(f"There is no {what} {str(given)[:50]!r}: an id is a UUID.") from None
    if not found.int:  # Milvaion would call the request invalid.
        raise NotFoundError(f"There is no {what} {found}.")
    return str(found)
