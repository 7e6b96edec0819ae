"""Lets a hook tell a listener how far it got, even if the job's process is killed next."""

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
        # Or the socket would fill up while many long jobs start and none ends.
        worker.on(JobStarted)(lambda _event: self._collect())

    def leave(self, ctx: JobContext, text: str) -> None:
        """In the job. It replaces the attempt's earlier note, and never waits."""
        line = msgspec.json.encode((ctx.occurrence_id, ctx.retry_count, text))
        with suppress(OSError):
            self._from_jobs.send(line + b"\n")

    def take(self, finished: JobFinished) -> str | None:
        """In the worker, once for every attempt."""
        self._collect()
        return self._notes.pop((finished.occurrence_id, finished.retry_count), None)

    def _open(self) -> None:
        self._from_jobs, self._to_worker = ends = socket.socketpair()
        for end in ends:
            end.setblocking(False)
            weakref.finalize(self, end.close)

    def _collect(self) -> None:
        with self._lock:
            with suppress(BlockingIOError):
                while data := self._to_worker.recv(_READ_SIZE):
                    self._unread += data
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                with suppress(msgspec.DecodeError):
                    occurrence_id, retry_count, text = _LINE.decode(line)
                    self._notes[occurrence_id, retry_count] = text
