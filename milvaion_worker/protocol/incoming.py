"""Read what the scheduler, and other SDKs' retries, send to a worker."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from milvaion_worker.protocol.json_text import split_object
from milvaion_worker.protocol.limits import INT32_MAX, JSON_LEVELS
from milvaion_worker.protocol.text import clean, parse_time

RETRY_COUNT_HEADER = "x-retry-count"
MAX_RETRIES_HEADER = "MaxRetries"
NOT_BEFORE_HEADER = "x-not-before"
HELD_SINCE_HEADER = "x-held-since"
HAS_STARTED_HEADER = "x-has-started"
"""On a held job's message, whose other headers do not tell whether the job has run."""
CONCURRENCY_HEADER = "x-concurrency-per-process"
HEADERS_OF_ONE_ATTEMPT = (
    NOT_BEFORE_HEADER,
    HELD_SINCE_HEADER,
    HAS_STARTED_HEADER,
    CONCURRENCY_HEADER,
)
"""A retry does not inherit these."""

_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_EMPTY_GUID = "00000000-0000-0000-0000-000000000000"
_LAST_UNIX_MS = 253_402_300_799_000
# A union in a call of isinstance is built anew each time, and each message makes dozens of calls.
_BYTE_TYPES = (bytes, bytearray)
_TEXT_TYPES = (str, bytes, bytearray)
_NUMBER_TYPES = (int, float, str, bytes, bytearray)
_CONTAINER_TYPES = (dict, list, tuple)


class UnreadableMessage(Exception):
    """The message is no job. The text says why, and quotes nothing from it."""


class ScheduledJob(Mapping[str, Any]):
    """The job's definition in the scheduler: a mapping of all its fields, in any case."""

    def __init__(self, body: bytes | str) -> None:
        try:
            self._body = body.decode("utf-8-sig") if isinstance(body, bytes) else body
            fields = json.loads(self._body)
        except (ValueError, RecursionError):
            raise UnreadableMessage("its body cannot be read as UTF-8 JSON") from None
        if not isinstance(fields, dict):
            raise UnreadableMessage("its body is not a JSON object")
        if nests_deeper(fields, JSON_LEVELS):
            raise UnreadableMessage(f"its body nests more than {JSON_LEVELS} levels")
        self._fields = fields
        # A .NET worker rewrites the names in PascalCase when it retries.
        self._folded = {name.lower(): value for name, value in fields.items()}

        job_id, name = _guid(self.get("id")), self.get("jobNameInWorker")
        if job_id is None:
            raise UnreadableMessage("it has no job id")
        if not isinstance(name, str) or not name.strip():
            raise UnreadableMessage("it has no jobNameInWorker")
        self.id: str = job_id
        self.name: str = clean(name)

    @property
    def display_name(self) -> str:
        name = self.get("displayName")
        return clean(name) if isinstance(name, str) and name.strip() else self.name

    @property
    def raw_data(self) -> str | None:
        data = self.get("jobData")
        if data is None or isinstance(data, str):
            return data if data and data.strip() else None
        return {name.lower(): text for name, text in split_object(self._body).items()}["jobdata"]

    @property
    def execute_at(self) -> datetime | None:
        return parse_time(self.get("executeAt"))

    @property
    def _is_our_workflow_step(self) -> bool:
        """No message names its workflow, so this goes by what sets our steps apart.

        Every step is due in year 1, and ours use a standing definition.
        """
        return str(self.get("executeAt")).startswith("0001-") and "/dispatch/" in self.display_name

    @property
    def execution_timeout(self) -> int | None:
        """Seconds, as set in the dashboard. 0 means no timeout, and `None` not set."""
        seconds = _integer(self.get("executionTimeoutSeconds"))
        return None if seconds is None else _within_int32(seconds)

    @property
    def zombie_timeout(self) -> int | None:
        """Seconds of silence after which the scheduler gives a run up."""
        return 60 * _within_int32(_integer(self.get("zombieTimeoutMinutes")) or 0) or None

    def __getitem__(self, name: str) -> Any:
        return self._folded[name.lower()]

    def get(self, name: str, default: Any = None) -> Any:
        """`Mapping` would raise and catch an error for each field that is missing."""
        return self._folded.get(name.lower(), default)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._folded

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<ScheduledJob {self.name} {self.id}>"


@dataclass(frozen=True, slots=True)
class JobMessage:
    """One delivery of one occurrence."""

    occurrence_id: str
    retry_count: int
    not_before: float | None
    """Unix time before which the job must not run."""
    job: ScheduledJob
    follows_attempt: bool = False
    """A worker published it, after a failure, a `Defer` or an interrupted run."""
    held_since: float | None = None
    """The Unix time at which a limit first held this attempt."""
    concurrency: int = INT32_MAX
    """The most jobs that its process may have, which is lowered when it has lost a shared one."""


def read_job(
    body: bytes, headers: Mapping[str, object], correlation_id: object = None
) -> JobMessage:
    job = ScheduledJob(body)
    occurrence_id = read_occurrence_id(headers, correlation_id)
    if occurrence_id is None:
        raise UnreadableMessage("it has no occurrence id")
    retry_count = _within_int32(_integer(headers.get(RETRY_COUNT_HEADER)) or 0)
    # A Defer may have neither a count nor a wait, but only workers write this header.
    is_deferred = MAX_RETRIES_HEADER in headers and HELD_SINCE_HEADER not in headers
    return JobMessage(
        occurrence_id=occurrence_id,
        retry_count=retry_count,
        not_before=read_not_before(headers),
        job=job,
        follows_attempt=retry_count > 0 or is_deferred or HAS_STARTED_HEADER in headers,
        held_since=_unix_time(headers.get(HELD_SINCE_HEADER)),
        concurrency=_within_int32(_integer(headers.get(CONCURRENCY_HEADER)) or 0) or INT32_MAX,
    )


def read_not_before(headers: Mapping[str, object]) -> float | None:
    return _unix_time(headers.get(NOT_BEFORE_HEADER))


def read_occurrence_id(headers: Mapping[str, object], correlation_id: object = None) -> str | None:
    return (
        _guid(headers.get("OccurrenceId"))
        or _guid(headers.get("CorrelationId"))
        or _guid(correlation_id)
    )


def read_cancellation(body: bytes) -> str | None:
    """The id of the occurrence to cancel."""
    try:
        fields = {name.lower(): value for name, value in json.loads(body).items()}
    except (ValueError, RecursionError, AttributeError):
        return None
    # When one step of a workflow is cancelled, CorrelationId can be the id of the whole run.
    return _guid(fields.get("occurrenceid")) or _guid(fields.get("correlationid"))


def read_data(raw_data: str | None) -> Any:
    """Decode `jobData`. The `ValueError` quotes nothing, since data can hold secrets."""
    try:
        return None if raw_data is None else _DATA_DECODER.decode(raw_data)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"The job data is not valid JSON: {problem}.")


def header_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, _BYTE_TYPES) else str(value)


def nests_deeper(container: dict[str, Any] | Sequence[Any], levels: int) -> bool:
    items = container.values() if isinstance(container, dict) else container
    inner = [item for item in items if isinstance(item, _CONTAINER_TYPES)]
    return not levels or any(nests_deeper(item, levels - 1) for item in inner)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError("JSON has no NaN or Infinity")


_DATA_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _guid(value: object) -> str | None:
    text = header_text(value).strip().lower() if isinstance(value, _TEXT_TYPES) else ""
    return text if _GUID.fullmatch(text) and text != _EMPTY_GUID else None


def _integer(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, _NUMBER_TYPES):
        return None
    try:
        return int(value)
    except (ValueError, OverflowError):
        return None


def _unix_time(milliseconds: object) -> float | None:
    unix_ms = _integer(milliseconds) or 0
    return unix_ms / 1000 if 0 < unix_ms < _LAST_UNIX_MS else None


def _within_int32(number: int) -> int:
    return min(max(number, 0), INT32_MAX)
