"""Passes a hook's progress from a job to a listener in the worker, even if the job is killed."""

import socket
import threading
import weakref
from contextlib import suppress

import msgspec

from milvaion_worker import JobContext, Worker
from milvaion_worker.events import JobFinished, JobStarted

_LINE = msgspec.json.Decoder(tuple[str, int, str])
_READ_SIZE = 2**16


class Notes:
    """One short text for each attempt. A note is there by the time its attempt has finished."""

    def __init__(self, worker: Worker) -> None:
        self._notes: dict[tuple[str, int], str] = {}
        self._unread = b""
        self._lock = threading.Lock()
        worker.warm_up(self._open)
        # Drain on each start too, or the socket would fill while long jobs start and none ends.
        worker.on(JobStarted)(lambda _event: self._collect())

    def leave(self, ctx: JobContext, text: str) -> None:
        """Called in the job. Replaces the attempt's earlier note, and never blocks."""
        line = msgspec.json.encode((ctx.occurrence_id, ctx.retry_count, text))
        with suppress(OSError):
            self._job_end.send(line + b"\n")

    def take(self, finished: JobFinished) -> str | None:
        """Called in the worker, once for every attempt."""
        self._collect()
        return self._notes.pop((finished.occurrence_id, finished.retry_count), None)

    def _open(self) -> None:
        self._job_end, self._worker_end = ends = socket.socketpair()
        for end in ends:
            end.setblocking(False)
            weakref.finalize(self, end.close)

    def _collect(self) -> None:
        with self._lock:
            with suppress(BlockingIOError):
                while data := self._worker_end.recv(_READ_SIZE):
                    self._unread += data
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                with suppress(msgspec.DecodeError):
                    occurrence_id, retry_count, text = _LINE.decode(line)
                    self._notes[occurrence_id, retry_count] = text
