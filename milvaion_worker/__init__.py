"""Write workers for the Milvaion job scheduler. Each job runs in a process of its own."""

from milvaion_worker.errors import (
    ConfigurationError,
    Defer,
    JobAborted,
    PermanentJobError,
    RetryAfter,
)
from milvaion_worker.jobs.context import JobContext
from milvaion_worker.jobs.signature import Depends
from milvaion_worker.options import KafkaOptions, WorkerOptions
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.version import __version__
from milvaion_worker.worker import Worker

__all__ = [
    "ConfigurationError",
    "Defer",
    "Depends",
    "JobAborted",
    "JobContext",
    "KafkaOptions",
    "PermanentJobError",
    "RetryAfter",
    "Status",
    "Worker",
    "WorkerOptions",
    "__version__",
]
