"""Tells a running job of the drain, and whether it can end at its checkpoint."""

from collections.abc import Callable

from milvaion_worker.jobs.running.stopping import Drain


class Handover:
    def __init__(self) -> None:
        self._drain = Drain(can_store=True)
        self._is_draining = False
        self._tell_job: Callable[[Drain], None] | None = None

    def open(self, tell_job: Callable[[Drain], None]) -> None:
        self._tell_job = tell_job
        self._announce()

    def on_drain(self) -> None:
        self._is_draining = True
        self._announce()

    def on_write(self, *, is_stored: bool, handover: int) -> None:
        """Only a change is sent, since a job's process leaves these frames in its socket."""
        if (drain := Drain(is_stored, handover)) != self._drain:
            self._drain = drain
            self._announce()

    def close(self) -> None:
        self._tell_job = None

    def _announce(self) -> None:
        if self._is_draining and self._tell_job:
            self._tell_job(self._drain)
