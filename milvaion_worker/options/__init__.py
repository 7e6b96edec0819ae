"""Everything that users configure, checked when it is given."""

from milvaion_worker.options.job import JobOptions
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.options.kinds import Duration, seconds
from milvaion_worker.options.worker import WorkerOptions

__all__ = ["Duration", "JobOptions", "KafkaOptions", "WorkerOptions", "seconds"]
