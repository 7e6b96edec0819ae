"""The seam between the pretend scheduler and a broker. Each transport implements it once."""

from dataclasses import dataclass
from typing import Protocol

HOPS = (1, 2, 4, 9, 19, 40, 100, 215)
"""The seconds by which workers store waiting jobs, which no release may change."""


@dataclass(frozen=True)
class Dispatch:
    """A job on its way to a worker."""

    body: bytes
    occurrence_id: str | None
    job_id: str
    job_name: str
    worker_id: str
    routing_pattern: str
    retry_count: int = 0


class Broker(Protocol):
    def open(self, receive, worker_id):
        """From now on, call `receive` with each `Message` that a worker sends, in any thread."""

    def worker_options(self):
        """The `WorkerOptions` arguments that point a worker at this broker."""

    def worker_variables(self):
        """The same as environment variables."""

    def send(self, dispatch):
        """Return once the broker has accepted it."""

    def catch_up(self):
        """Return once `receive` has had everything that the broker has accepted so far."""

    def count_queued(self, routing_pattern):
        """How many jobs a worker that started now would be given."""

    def close(self, routing_patterns):
        """Remove what the test and its workers left on the broker."""
