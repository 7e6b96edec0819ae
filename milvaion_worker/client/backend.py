"""The types through which the clients see a scheduler, without loading httpx."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, TypeAlias

from milvaion_worker.client.records import LogLine, StoredResult
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import Progress

if TYPE_CHECKING:
    from milvaion_worker.client.rest.backend import RestBackend

Backend: TypeAlias = "RestBackend"

Tracer: TypeAlias = Callable[[str], AbstractContextManager[Mapping[str, str]]]
"""Surrounds the sending of the named job, and yields the headers that carry the trace."""


class RunHandle(Protocol):
    id: str

    async def status(self) -> Status: ...

    async def logs(self) -> list[LogLine]: ...

    async def progress(self) -> Progress | None: ...

    async def cancel(self) -> bool: ...

    async def outcome(self, deadline: float) -> StoredResult | Status:
        """The result, or the status while the run is unfinished. `deadline` is monotonic time."""
