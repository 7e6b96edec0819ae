"""Runs a worker on the in-memory transport, and relays between it and a `MemoryBroker`."""

import asyncio
import contextlib
import threading
from multiprocessing.connection import Client

from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.runtime.launch import launch
from milvaion_worker.transports.memory import MemoryTransport, Queued
from milvaion_worker.worker import warmed_app
from tests.support.messages import Kind

_KINDS = {
    Stream.STATUS: Kind.STATUS,
    Stream.LOGS: Kind.LOG_BATCH,
    Stream.HEARTBEAT: Kind.HEARTBEAT,
    Stream.REGISTRATION: Kind.REGISTRATION,
    Stream.DEAD_LETTER: Kind.DEAD_LETTER,
}
_TURNS_TO_ADVANCE = 10
"""A job that was delivered takes a few turns of the event loop to ask for its slot."""


def run_in_memory(worker, path):
    launch(lambda: warmed_app(worker), lambda _app, logger: _Bridged(path, logger))


class _Bridged(MemoryTransport):
    def __init__(self, path, logger):
        super().__init__(self, logger, skip_waits=False)
        self._link = Client(path)
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, daemon=True).start()

    def on_message(self, message):
        kind = _KINDS[message.stream] if message.key else Kind.UNREADABLE
        self._link.send((kind, message.body, message.headers or {}))

    def on_ack(self, message):
        """A test learns of acks from what is left in the queue."""

    def enqueue(self, queued):
        self._link.send((Kind.RETRY, queued.body, queued.headers))
        super().enqueue(queued)

    async def close(self):
        self._link.send(("left", [tuple(queued) for queued in self.queue]))

    def _listen(self):
        with contextlib.suppress(EOFError, OSError, RuntimeError):
            while True:
                self._loop.call_soon_threadsafe(self._take, self._link.recv())

    def _take(self, received):
        if isinstance(received, str):
            self._echo(received, _TURNS_TO_ADVANCE)
        else:
            super().enqueue(Queued(*received))

    def _echo(self, marker, turns_left):
        if turns_left:
            self._loop.call_soon(self._echo, marker, turns_left - 1)
        else:
            self._link.send(("echo", marker))
