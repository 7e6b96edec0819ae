"""The messages that a worker sends. The scheduler drops a wrong one without a word."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from milvaion_worker.protocol.incoming import (
    HELD_SINCE_HEADER,
    MAX_RETRIES_HEADER,
    NOT_BEFORE_HEADER,
    RETRY_COUNT_HEADER,
    JobMessage,
    read_data,
)
from milvaion_worker.protocol.limits import INT32_MAX, LONGEST_NAME
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.policy import DeadLetter, Finish
from milvaion_worker.protocol.text import clean, clean_value, format_time, shorten, utf16_length

_DEAD_LETTER_ERROR_UNITS = 3000

Headers = dict[str, str | int]


class Stream(Enum):
    """Where a message goes. Each transport has a queue or topic for each."""

    STATUS = auto()
    LOGS = auto()
    HEARTBEAT = auto()
    REGISTRATION = auto()
    DEAD_LETTER = auto()


@dataclass(frozen=True, slots=True)
class Outgoing:
    stream: Stream
    key: str
    """The id of the occurrence or instance that the message is about."""
    body: bytes = field(repr=False)
    headers: Mapping[str, str | int] | None = None
    perishable: bool = False
    """The message reports current state and would mislead if late, so it gets only one try."""


@dataclass(frozen=True, slots=True)
class Instance:
    worker_id: str
    instance_id: str


def running(instance: Instance, message: JobMessage, started_at: float | None) -> Outgoing:
    """Without `started_at`, this is a job heartbeat."""
    fields = _status_fields(instance, message, Status.RUNNING)
    if started_at is not None:
        fields["startTime"] = format_time(started_at)
    return Outgoing(Stream.STATUS, message.occurrence_id, encode(fields), perishable=True)


def stock_result(job_name: str) -> str:
    """What is reported for a job that returned nothing."""
    return f"Job {job_name} completed successfully"


def final_status(
    instance: Instance, message: JobMessage, finish: Finish, started_at: float, duration: float
) -> Outgoing:
    result = finish.result
    if finish.status is Status.COMPLETED and result is None:
        result = stock_result(message.job.name)
    fields = _status_fields(instance, message, finish.status) | {
        # Sent again, since the scheduler skips a Running status that the final one follows closely.
        "startTime": format_time(started_at),
        "endTime": format_time(started_at + duration),
        "durationMs": round(duration * 1000),
        "result": result and clean(result),
        "exception": finish.exception and clean(finish.exception),
    }
    if finish.retry_after:
        fields["retryAfter"] = format_time(finish.retry_after)
    return Outgoing(Stream.STATUS, message.occurrence_id, encode(fields))


def log_line(instance: Instance, occurrence_id: str, entry: LogEntry) -> bytes:
    """One element of a batch, encoded ahead so that batches can be cut by size."""
    timestamp = format_time(entry.timestamp)
    return encode(
        {
            "occurrenceId": occurrence_id,
            "correlationId": occurrence_id,
            "workerId": instance.instance_id,
            "log": {
                "timestamp": timestamp,
                "level": entry.level,
                "message": clean(entry.message),
                "data": entry.data,
                "category": entry.category,
                "exceptionType": entry.exception_type,
            },
            "messageTimestamp": timestamp,
        }
    )


def log_batch(first_occurrence_id: str, lines: Sequence[bytes]) -> Outgoing:
    fields = {
        "logs": [Raw(line) for line in lines],
        "batchTimestamp": format_time(time.time()),
        "count": len(lines),
    }
    return Outgoing(Stream.LOGS, first_occurrence_id, encode(fields))


def heartbeat(
    instance: Instance, jobs: int, memory_bytes: int, cpu_percent: float, *, stopping: bool = False
) -> Outgoing:
    fields = {
        "workerId": instance.worker_id,
        "instanceId": instance.instance_id,
        "currentJobs": 0 if stopping else jobs,
        "memoryBytes": memory_bytes,
        "cpuUsagePercent": round(cpu_percent, 2),
        "timestamp": format_time(time.time()),
        "isStopping": stopping,
    }
    return Outgoing(Stream.HEARTBEAT, instance.instance_id, encode(fields), perishable=True)


def dead_letter(message: JobMessage, letter: DeadLetter, max_bytes: int) -> Outgoing:
    job = message.job
    fields = {
        "id": job.id,
        "displayName": _cut_name(job.display_name),
        "jobNameInWorker": _cut_name(job.name),
        "jobData": _storable_data(job.raw_data),
        "executeAt": job.execute_at and format_time(job.execute_at),
        # This only labels the record. Unknown gives "Worker Crash".
        "status": Status.UNKNOWN if letter.crashed else Status.FAILED,
        "exception": _shorten_error(clean(letter.exception)),
    }
    body = encode(fields)
    if len(body) > max_bytes:
        body = encode(fields | {"jobData": None})
    # Once the count reaches the limit, the label is "Max Retries Exceeded" whatever the status.
    limit = min(letter.retry_count + (letter.permanent or letter.crashed), INT32_MAX)
    headers = retry_headers(message.occurrence_id, letter.retry_count, limit)
    return Outgoing(Stream.DEAD_LETTER, message.occurrence_id, body, headers)


def retry_headers(
    occurrence_id: str, retry_count: int, max_retries: int, not_before: float | None = None
) -> Headers:
    headers: Headers = {
        "OccurrenceId": occurrence_id,
        "CorrelationId": occurrence_id,
        RETRY_COUNT_HEADER: retry_count,
        MAX_RETRIES_HEADER: max_retries,
    }
    if not_before is not None:
        headers[NOT_BEFORE_HEADER] = str(math.ceil(not_before * 1000))
    return headers


def held_header(held_since: float) -> Headers:
    return {HELD_SINCE_HEADER: str(round(held_since * 1000))}


def _status_fields(instance: Instance, message: JobMessage, status: Status) -> dict[str, Any]:
    return {
        "occurrenceId": message.occurrence_id,
        # Schedulers from before March 2026 know the occurrence only by this name.
        "correlationId": message.occurrence_id,
        "jobId": message.job.id,
        "workerId": instance.worker_id,
        "instanceId": instance.instance_id,
        "status": status,
        "messageTimestamp": format_time(time.time()),
    }


def _storable_data(raw_data: str | None) -> str | None:
    """The data, or `None` if a jsonb column would refuse it, which jams an older scheduler."""
    try:
        data = read_data(raw_data)
        # Check the text too, since decoding loses the earlier value of a repeated key.
        return raw_data if clean_value([data, raw_data]) == [data, raw_data] else None
    except (ValueError, RecursionError):
        return None


def _cut_name(name: str) -> str:
    return name.encode("utf-16-le")[: 2 * LONGEST_NAME].decode("utf-16-le", "ignore")


def _shorten_error(error: str) -> str:
    short = shorten(error, _DEAD_LETTER_ERROR_UNITS)
    if utf16_length(short) > _DEAD_LETTER_ERROR_UNITS:
        return shorten(error, _DEAD_LETTER_ERROR_UNITS // 2)
    return short
