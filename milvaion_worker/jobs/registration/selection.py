"""Which of its jobs an instance takes, and which of those it prefers."""

from collections.abc import Collection

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.fields import hint_among
from milvaion_worker.protocol.names import job_queue


def check_selection(options: WorkerOptions, jobs: Collection[Job]) -> None:
    for name in options.jobs or ():
        if name != "*" and name.lower() not in (job.name.lower() for job in jobs):
            hint = hint_among(name, [job.name for job in jobs])
            raise ConfigurationError(f"jobs names {name!r}, and the worker has no such job.{hint}")
    left_out = [job for job in jobs if job.rank is None]
    if left_out and options.transport == "kafka":
        raise ConfigurationError(
            f"jobs leaves out {left_out[0].name}, but on Kafka all of a worker's jobs share one "
            "topic, so an instance cannot take a subset. End the list with *, or give those jobs "
            "to a worker with another id."
        )
    taken_from = {job_queue(job.routing_pattern): job for job in jobs if job.rank is not None}
    for job in left_out:
        if other := taken_from.get(job_queue(job.routing_pattern)):
            raise ConfigurationError(
                f"jobs takes {other.name} and not {job.name}, but the two share a queue. "
                "Take both, or give one its own routing_pattern."
            )
