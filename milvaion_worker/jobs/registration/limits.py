"""A job's limits, as the worker applies them."""

from dataclasses import dataclass
from hashlib import sha256

from milvaion_worker.jobs.registration.definition import JobDefinition


@dataclass(frozen=True, kw_only=True)
class JobLimit:
    amount: int
    period: int
    """The seconds in which `amount` jobs may start. It is 0 for a concurrency limit."""
    name: str

    @property
    def option(self) -> str:
        return "rate_limit" if self.period else "concurrency_limit"

    def describe(self) -> str:
        """For the job's log. It completes "The job is held by its ..."."""
        amount = f"{self.amount} in {self.period} s" if self.period else self.amount
        return f"{self.option} of {amount}"

    def record_for(self, raw_data: str | None) -> str:
        """The name of the record that counts a job with this data. Raises `UnfitData`."""
        return sha256(f"{self.option} {self.name}".encode()).hexdigest()[:32]


def limits_of(definition: JobDefinition) -> tuple[JobLimit, ...]:
    options, name = definition.options, definition.name
    limits = []
    if options.concurrency_limit:
        limits.append(JobLimit(amount=options.concurrency_limit, period=0, name=name))
    if options.rate_limit:
        limits.append(JobLimit(amount=int(options.rate_limit[:-2]), period=1, name=name))
    return tuple(limits)
