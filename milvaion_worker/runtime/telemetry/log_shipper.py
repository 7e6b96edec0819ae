"""Sends the log lines of all jobs to the dashboard, in batches."""

import asyncio

from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.transports.interface import Transport

_BATCH_DELAY = 0.5
_BATCH_ENTRIES = 50
_BATCH_BYTES = 500_000
_MOST_UNCONFIRMED_BYTES = 32_000_000


class LogShipper:
    def __init__(self, instance: Instance, transport: Transport) -> None:
        self._instance = instance
        self._transport = transport
        self._lines: list[bytes] = []
        self._first_occurrence_id = ""
        self._batch_bytes = 0
        self._unconfirmed_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._last_sent: asyncio.Future[bool] | None = None

    @property
    def is_full(self) -> bool:
        return self._unconfirmed_bytes > _MOST_UNCONFIRMED_BYTES

    def add(self, occurrence_id: str, entry: LogEntry) -> None:
        line = outgoing.log_line(self._instance, occurrence_id, entry)
        if self._batch_bytes + len(line) > _BATCH_BYTES:
            self.flush()
        if not self._lines:
            self._first_occurrence_id = occurrence_id
            self._timer = asyncio.get_running_loop().call_later(_BATCH_DELAY, self.flush)
        self._lines.append(line)
        self._batch_bytes += len(line)
        if len(self._lines) >= _BATCH_ENTRIES:
            self.flush()

    def flush(self) -> asyncio.Future[bool] | None:
        """The future is done once the latest batch is confirmed."""
        if self._timer:
            self._timer.cancel()
            batch = outgoing.log_batch(self._first_occurrence_id, self._lines)
            size = self._batch_bytes
            self._lines, self._batch_bytes, self._timer = [], 0, None
            self._unconfirmed_bytes += size
            self._last_sent = self._transport.send(batch)
            self._last_sent.add_done_callback(lambda _: self._confirmed(size))
        return self._last_sent

    def _confirmed(self, size: int) -> None:
        self._unconfirmed_bytes -= size
