"""What a handler is told about its job, and how it writes to the dashboard."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from milvaion_worker.errors import AbortReason
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.log_call import read_log_call
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.protocol.incoming import ScheduledJob
from milvaion_worker.protocol.logs import Level

if TYPE_CHECKING:
    from milvaion_worker.client.asynchronous import AsyncClient
    from milvaion_worker.client.blocking import Client
    from milvaion_worker.client.job_clients import JobClients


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
        self._stop.checkpoint()

    def __repr__(self) -> str:
        return f"<JobContext {self.job.name} {self.occurrence_id} retry_count={self.retry_count}>"
