"""What a handler is told about its job, and how it writes to the dashboard."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, TypeVar

from milvaion_worker.errors import AbortReason
from milvaion_worker.jobs.running.checkpoints import JobCheckpoint, decode_checkpoint
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.log_call import read_log_call
from milvaion_worker.jobs.running.progress_call import read_progress_call
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.jobs.running.throttle import Throttle
from milvaion_worker.protocol.incoming import ScheduledJob
from milvaion_worker.protocol.logs import Level

if TYPE_CHECKING:
    from milvaion_worker.client.asynchronous import AsyncClient
    from milvaion_worker.client.blocking import Client
    from milvaion_worker.client.job_clients import JobClients

T = TypeVar("T")


class _OverridableProperty(Generic[T]):
    """Unlike `property`, it lets a hook set an attribute of the same name."""

    def __init__(self, read: Callable[["JobContext"], T]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, ctx: "JobContext | None", owner: type | None = None) -> T:
        return self if ctx is None else self._read(ctx)  # type: ignore[return-value]


class JobContext:
    """The first argument of every handler. The worker creates it."""

    def __init__(
        self,
        *,
        job: ScheduledJob,
        occurrence_id: str,
        retry_count: int,
        data: Any,
        raw_data: str | None,
        headers: Mapping[str, str],
        log: JobLog,
        stop: StopRequest,
        checkpoint: JobCheckpoint,
        progress: Throttle,
        clients: "JobClients",
    ) -> None:
        self.job = job
        """The job's definition in the scheduler, unknown fields included."""
        self.occurrence_id = occurrence_id
        """Names this run in the dashboard. Retries keep it."""
        self.retry_count = retry_count
        """0 on the first attempt."""
        self.data = data
        """The decoded JSON, or `None`."""
        self.raw_data = raw_data
        """The JSON text, or `None`."""
        self.headers = headers
        """The message's headers as text, with those of the caller's trace."""
        self._log = log
        self._stop = stop
        self._checkpoint = checkpoint
        self._progress = progress
        self._clients = clients

    @cached_property  # So that a hook can still set an attribute of this name.
    def client(self) -> "Client":
        """A client of the scheduler that runs this job, which is a local one in development."""
        return self._clients.blocking

    @cached_property
    def async_client(self) -> "AsyncClient":
        return self._clients.asynchronous

    @property
    def abort_reason(self) -> AbortReason | None:
        """`"timeout"`, `"cancelled"` or `"shutdown"`, once the job has been told to stop."""
        return self._stop.reason

    @property
    def is_aborted(self) -> bool:
        return self._stop.reason is not None

    def raise_if_aborted(self) -> None:
        """Raise `JobAborted` if the job has been told to stop. Jobs in threads need to call it."""
        self._stop.raise_if_made()

    @_OverridableProperty
    def is_draining(self) -> bool:
        """The worker is stopping, and gives the job until `shutdown_timeout` to end."""
        return self._stop.read_drain() is not None

    @_OverridableProperty
    def checkpoint(self) -> Any:
        """What this run last saved, in this or an earlier attempt, as plain JSON. Else `None`."""
        return decode_checkpoint(self._checkpoint.text)

    def save_checkpoint(self, value: Any) -> None:
        """Record how far the job has come, as up to 64,000 bytes of JSON. Commit that work first.

        While the worker drains, this raises `JobAborted`, and another instance resumes the job.
        """
        self._checkpoint.save(value)

    def progress(
        self, done: SupportsFloat, total: SupportsFloat | None = None, message: object = None
    ) -> None:
        """Show how far the job has come. It is cheap enough to call for each row."""
        self._progress.put(read_progress_call(done, total, message))
        self._stop.raise_if_cooperative()

    def debug(self, message: object, *arguments: Any, **keywords: Any) -> None:
        self._write("Debug", message, arguments, keywords)

    def info(self, message: object, *arguments: Any, **keywords: Any) -> None:
        """Write a line to the dashboard and to the worker's logger.

        It takes `error` and `data`, by name or by position. Arguments that fit the message's
        placeholders fill them, as in `logging`, whose `exc_info` and `extra` work too.
        """
        self._write("Information", message, arguments, keywords)

    def warning(self, message: object, *arguments: Any, **keywords: Any) -> None:
        self._write("Warning", message, arguments, keywords)

    def error(self, message: object, *arguments: Any, **keywords: Any) -> None:
        self._write("Error", message, arguments, keywords)

    log = info
    warn = warning

    def _write(
        self, level: Level, message: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self._log.write(level, *read_log_call(message, arguments, keywords))
        self._stop.raise_if_cooperative()

    def __repr__(self) -> str:
        return f"<JobContext {self.job.name} {self.occurrence_id} retry_count={self.retry_count}>"
