"""A recurring job as the app declared it."""

import zoneinfo
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.options.fields import did_you_mean
from milvaion_worker.protocol.cron import Cron
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.intervals import cron_for_interval


@dataclass(frozen=True, kw_only=True)
class Schedule:
    job_name: str
    name: str | None
    """Tells apart several schedules of one job."""
    cron: Cron
    zone: tzinfo
    raw_data: str = field(repr=False)
    location: str
    worker_id: str | None
    """From a `JobRef`."""

    @property
    def title(self) -> str:
        # Unambiguous, since a job's name cannot contain a colon.
        return f"{self.job_name}:{self.name}" if self.name else self.job_name

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        return self.cron.times_after(moment, self.zone)

    def fitted_to(self, jobs: Mapping[str, JobDefinition], worker_id: str) -> Self:
        """Check the schedule against its job, and take the registered name: Milvaion minds case."""
        refusal = f"Cannot schedule {self.job_name!r}:"
        job = jobs.get(self.job_name.lower())
        if self.worker_id not in (None, worker_id, job and job.worker_id):
            raise ConfigurationError(
                f"{refusal} It belongs to the worker {self.worker_id!r}. Schedule it there, or "
                "schedule a job of this worker that dispatches it."
            )
        if job is None:
            hint = did_you_mean(self.job_name, [job.name for job in jobs.values()])
            raise ConfigurationError(f"{refusal} The worker has no such job.{hint}")
        try:
            job.arguments_for(read_data(self.raw_data))
        except UnfitData as problem:
            raise ConfigurationError(f"{refusal} Its data does not fit: {problem}") from None
        return replace(self, job_name=job.name)


def read_timing(
    cron: str | None, every: timedelta | float | str | None, timezone: str | tzinfo
) -> tuple[Cron, tzinfo]:
    zone = _zone(str(timezone))
    try:
        if every is None and cron is not None:
            return Cron(str(cron)), zone
        if cron is None and every is not None:
            timing = Cron(cron_for_interval(every))
            if zone is not UTC:
                raise ValueError(
                    "an interval follows UTC, since daylight saving would make it uneven. "
                    f"For the clock of {zone}, write cron={timing.expression!r}"
                )
            return timing, zone
    except ValueError as error:
        given = f"cron={cron!r}" if every is None else f"every={every!r}"
        raise ConfigurationError(f"With {given}, {error}.") from None
    raise ConfigurationError("Give it exactly one of cron and every.")


def _zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    # Not just what ZoneInfo can open: "localtime" would mean another zone on the server.
    known = zoneinfo.available_timezones() - {"localtime"}
    if name not in known:
        hint = did_you_mean(name, known) or " Give an IANA name, such as 'Europe/Berlin'."
        raise ConfigurationError(f"There is no time zone {name!r} on this system.{hint}")
    return zoneinfo.ZoneInfo(name)
