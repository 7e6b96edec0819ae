"""A job's limits, as the worker applies them."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import cast

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.key_field import KeyField
from milvaion_worker.jobs.data.places import Place
from milvaion_worker.options import JobOptions, WorkerOptions
from milvaion_worker.options.limit import Limit, read_rate


@dataclass(frozen=True, kw_only=True)
class JobLimit:
    job_name: str
    amount: int
    period: int
    """The seconds in which `amount` jobs may start. It is 0 for a concurrency limit."""
    name: str | None
    key: KeyField | None

    @property
    def option(self) -> str:
        return "rate_limit" if self.period else "concurrency_limit"

    def describe(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        period = f" in {self.period} s" if self.period else ""
        key = f" for each {self.key.path}" if self.key else ""
        return f"{self.option}{name} of {self.amount}{period}{key}"

    def record_for(self, raw_data: str | None) -> str:
        """The name of the record that counts a job with this data. Raises `UnfitData`.

        All releases must derive the same name, and a new amount must not start a new count.
        """
        owner = ["name", self.name] if self.name else ["job", self.job_name.lower()]
        parts = [self.option, *owner, self.key and self.key.value_in(raw_data)]
        return sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def check_key(self) -> None:
        try:
            _ = self.key and self.key.spellings
        except ConfigurationError as problem:
            raise ConfigurationError(
                f"{self.job_name} cannot have its {self.describe()}, since {problem}"
            ) from None

    def lies_within(self, other: "JobLimit") -> bool:
        """Whether all jobs that compete for a place of this limit also compete for one of that."""
        is_same_key = self.key and other.key and self.key.path == other.key.path
        return self.name is None and (other.key is None or bool(is_same_key))

    def contradicts(self, other: "JobLimit") -> bool:
        """Jobs that share a limit may have its key in different fields."""
        is_shared = self.name is not None and (self.option, self.name) == (other.option, other.name)
        terms = {(each.amount, each.period, bool(each.key)) for each in (self, other)}
        return is_shared and len(terms) > 1


def limits_of(job_name: str, options: JobOptions, data: Callable[[], Place]) -> Iterator[JobLimit]:
    """The concurrency limit comes first."""
    for limit in cast(list[Limit | None], [options.concurrency_limit, options.rate_limit]):
        if limit:
            is_rate = isinstance(limit.amount, str)
            amount, period = read_rate(limit.amount) if is_rate else (int(limit.amount), 0)
            key = KeyField(limit.key, data) if limit.key else None
            yield JobLimit(
                job_name=job_name, amount=amount, period=period, name=limit.name, key=key
            )


def refuse_contradictions(new: Collection[JobLimit], known: Iterable[JobLimit]) -> None:
    for other in known:
        for limit in new:
            if limit.contradicts(other):
                raise ConfigurationError(
                    f"Cannot register {limit.job_name!r}: It has the {limit.describe()}, and "
                    f"{other.job_name} has the {other.describe()}. Give both the same Limit, or "
                    "give the limits different names."
                )


def require_redis(limits: Iterable[JobLimit], options: WorkerOptions) -> None:
    """A limit that each instance counted alone would be no limit."""
    limit = next(iter(limits), None)
    if limit and not (options.redis_url and options.coordination):
        fix = "Turn coordination (MILVAION_COORDINATION) on"
        raise ConfigurationError(
            f"{limit.job_name} has a {limit.option}, which the instances count in Redis. "
            f"{fix if options.redis_url else 'Set redis_url (MILVAION_REDIS_URL)'}, or remove it."
        )
