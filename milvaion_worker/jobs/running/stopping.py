"""A request to stop, as the job sees it."""

import sys
from collections.abc import Callable

from msgspec import Struct

from milvaion_worker.errors import AbortReason, JobAborted


class Drain(Struct, frozen=True, tag=True):
    """The worker is stopping. It says so again whenever a field changes."""

    can_store: bool
    """Whether its last try to store the job's checkpoint, if any, has worked."""
    handover: int = 0
    """The last `CheckpointSaved.handover` that it has tried to store."""


class StopRequest:
    def __init__(self, *, cooperative: bool) -> None:
        self.reason: AbortReason | None = None
        self.cancel_task: Callable[[], object] | None = None
        """Set while the job runs on an event loop."""
        self.suspended_coroutines: Callable[[], list[object]] = list
        """Returns the job's coroutine, then those of its other tasks. Empty while a task runs."""
        self.interruptible = False
        """Whether the job's own code is running, and has not yet been interrupted or cancelled."""
        self.read_drain: Callable[[], Drain | None] = lambda: None
        """A drain does not interrupt the job, so the job asks. Any of its threads may do so."""
        self.is_in_handler: Callable[[], bool] = lambda: True
        """Whether the caller is the handler's own thread and task, and not one that it started."""
        self.interrupt_soon: Callable[[], object] = lambda: None
        """Have `interrupt` called in the handler's thread, if that is possible."""
        self._cooperative = cooperative

    def make(self, reason: AbortReason) -> None:
        self.reason = reason
        if cancel_task := self.cancel_task:
            cancel_task()

    def make_from_within(self, reason: AbortReason) -> None:
        """For the job's own code, which then raises. That alone may not reach the handler."""
        self.reason = reason
        if not self.is_in_handler():
            (self.cancel_task or self.interrupt_soon)()

    def raise_if_made(self) -> None:
        if self.reason:
            raise JobAborted(self.reason)

    def interrupt(self) -> None:
        """Raise in the job at most once, so that its clean-up runs undisturbed."""
        if self.reason and self.interruptible:
            self.interruptible = False
            if not _is_aborting(sys.exception()):
                raise JobAborted(self.reason)

    def raise_if_cooperative(self) -> None:
        """Stop a job in a thread, which no signal can reach, unless it is already unwinding."""
        if self._cooperative and sys.exception() is None:
            self.raise_if_made()


def _is_aborting(error: BaseException | None) -> bool:
    """A call of `ctx` may have raised first, and the clean-up may be handling its own error."""
    return bool(error and (isinstance(error, JobAborted) or _is_aborting(error.__context__)))
