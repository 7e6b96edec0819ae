"""The options of one job."""

import os
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import Options, option
from milvaion_worker.options.kinds import Backoff, Duration, ExceptionClasses
from milvaion_worker.options.limit import CONCURRENCY_LIMIT, RATE_LIMIT, Limit

Schema = dict[str, Any] | str

_SCHEMA = kinds.instance_of((dict, str), "a JSON Schema, as a dict or as JSON text").or_none()


@dataclass(frozen=True, kw_only=True, repr=False)
class JobOptions(Options):
    """An option left at `None` takes the worker's value, or its own default."""

    execution_timeout: Duration | None = option(kinds.duration().or_none(), default=None)
    max_retries: float | None = option(kinds.RETRIES.or_none(), default=None)
    base_retry_delay: Duration | None = option(kinds.duration().or_none(), default=None)
    backoff: Backoff | None = option(kinds.BACKOFF.or_none(), default=None)
    retry_jitter: float | None = option(kinds.RATIO.or_none(), default=None)
    max_retry_delay: Duration | None = option(kinds.duration().or_none(), default=None)
    retry_on: ExceptionClasses | None = option(kinds.EXCEPTION_CLASSES.or_none(), default=None)
    retry_on_timeout: bool | None = option(kinds.FLAG.or_none(), default=None)
    data_schema: Schema | None = option(_SCHEMA, default=None)
    result_schema: Schema | None = option(_SCHEMA, default=None)
    routing_pattern: str | None = option(kinds.TEXT.or_none(), default=None)
    consumer_id: str | None = option(kinds.TEXT.or_none(), default=None)
    max_parallel_jobs: int | None = option(kinds.whole_number(1).or_none(), default=None)
    rate_limit: str | Limit | None = option(RATE_LIMIT.optional(), default=None)
    concurrency_limit: int | Limit | None = option(CONCURRENCY_LIMIT.optional(), default=None)
    jobs_per_process: int | None = option(kinds.whole_number(0).or_none(), default=None)
    concurrency_per_process: int | None = option(
        kinds.whole_number(1, 10_000).or_none(), default=None
    )
    memory_limit_mb: int | None = option(kinds.whole_number(1).or_none(), default=None)
    isolation: Literal["fork", "spawn"] | None = option(
        kinds.choice("fork", "spawn").or_none(), default=None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.isolation == "fork" and not hasattr(os, "fork"):
            raise ConfigurationError("This system cannot fork. Set isolation to 'spawn'.")
        if self.jobs_per_process and self.jobs_per_process < (self.concurrency_per_process or 1):
            raise ConfigurationError(
                "jobs_per_process is less than concurrency_per_process, so no process could have "
                "that many jobs at once. Raise it, or leave it out."
            )


class JobKeywords(TypedDict, total=False):
    """`JobOptions` as the keywords of `@worker.job`, for type checkers and editors."""

    execution_timeout: Duration | None
    max_retries: float | None
    base_retry_delay: Duration | None
    backoff: Backoff | None
    retry_jitter: float | None
    max_retry_delay: Duration | None
    retry_on: ExceptionClasses | None
    retry_on_timeout: bool | None
    data_schema: Schema | None
    result_schema: Schema | None
    routing_pattern: str | None
    consumer_id: str | None
    max_parallel_jobs: int | None
    rate_limit: str | Limit | None
    concurrency_limit: int | Limit | None
    jobs_per_process: int | None
    concurrency_per_process: int | None
    memory_limit_mb: int | None
    isolation: Literal["fork", "spawn"] | None
