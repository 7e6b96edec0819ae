"""The log of one attempt, kept within its limits where the lines are written."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from milvaion_worker.jobs.data.encoding import encode_log_data, text_of
from milvaion_worker.jobs.running.tracebacks import describe_exception
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.logs import USER_CATEGORY, Level, LogEntry
from milvaion_worker.protocol.text import shorten

_DROP_REPORT_INTERVAL = 0.1


class Dropped(msgspec.Struct, frozen=True, tag=True):
    """How many entries the attempt has dropped so far."""

    count: int


class Note(msgspec.Struct, frozen=True, tag=True):
    """For an integration's listener in the worker. It is not shown, and counts toward no limit."""

    topic: str
    text: str


HANDLER_CALLED = "handler called"
"""The topic of a note to the worker itself, which counts a rate's period from then."""


class CheckpointSaved(msgspec.Struct, frozen=True, tag=True):
    text: str
    handover: int = 0
    """If the job waits to hear whether this is stored: how many times it has done so."""


class ProgressMade(msgspec.Struct, frozen=True, tag=True):
    done: int | float
    total: int | float | None
    message: str | None


Update = CheckpointSaved | ProgressMade
"""Only the newest of each kind matters. It counts toward no limit."""

LogItem = LogEntry | Dropped | Note | Update
LogSink = Callable[[LogItem], None]


class JobLog:
    def __init__(self, sink: LogSink) -> None:
        self._sink: LogSink | None = sink
        self.lock = threading.RLock()
        self._entries_left = limits.LOG_ENTRIES_PER_ATTEMPT
        self._bytes_left = limits.LOG_BYTES_PER_ATTEMPT
        self._dropped = 0
        self._next_drop_report = 0.0

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def write(
        self,
        level: Level,
        message: object,
        error: BaseException | None = None,
        data: Any = None,
        category: str = USER_CATEGORY,
    ) -> None:
        if self._sink is None:
            return
        if self._entries_left <= 0 or self._bytes_left <= 0:
            self._drop()
            return
        entry = _entry(level, message, error, data, category)
        size = len(msgspec.json.encode(entry))
        with self.lock:
            self._entries_left -= 1
            self._bytes_left -= size
            if self._sink is not None:  # Another thread may have closed the log since.
                self._sink(entry)

    def leave_note(self, topic: str, text: str) -> None:
        self.send(Note(topic, text))

    def send(self, item: Note | Update) -> None:
        if self._sink is None:  # Checked before the lock too, which a fork may have left held.
            return
        with self.lock:
            if self._sink is not None:
                self._sink(item)

    def close(self) -> None:
        """Ignore what a leftover thread writes from now on."""
        with self.lock:
            sink, self._sink = self._sink, None
        if sink and self._dropped:
            sink(Dropped(self._dropped))

    def abandon_after_fork(self) -> None:
        """Close without the lock, which a thread that the fork left behind may hold."""
        self._sink = None

    def _drop(self) -> None:
        with self.lock:
            self._dropped += 1
            # Reported along the way too, because a job that is killed sends no last count.
            if self._sink and time.monotonic() >= self._next_drop_report:
                self._next_drop_report = time.monotonic() + _DROP_REPORT_INTERVAL
                self._sink(Dropped(self._dropped))


def _entry(
    level: Level, message: object, error: BaseException | None, data: Any, category: str
) -> LogEntry:
    fields = None if data is None else encode_log_data(data)
    exception_type = None
    if isinstance(error, BaseException):
        raised = describe_exception(error)
        exception_type = raised.type_name
        fields = (fields or {}) | {"ExceptionType": exception_type, "StackTrace": raised.traceback}
    elif error is not None:  # Data that was passed by position.
        extra = error if isinstance(error, Mapping) else {"error": error}
        fields = encode_log_data(extra) | (fields or {})
    text = shorten(text_of(message), limits.LOG_MESSAGE_CHARACTERS)
    return LogEntry(level, text, text_of(category)[:100] or "root", fields, exception_type)
