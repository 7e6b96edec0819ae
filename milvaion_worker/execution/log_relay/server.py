"""Reads the calls of all job processes in one thread, and hands each to its handler's writer."""

import hmac
import logging
import selectors
import socket
import sys
import threading
import time
from contextlib import suppress

from milvaion_worker.execution import frames
from milvaion_worker.execution.log_relay import calls
from milvaion_worker.execution.log_relay.writer import Writer

_TIME_TO_FINISH = 2.0
_ACCEPT_RETRY_INTERVAL = 0.01
_MOST_ON_WINDOWS = 500
"""`select` raises above 512 sockets there, which would end the relay for all jobs."""
_MOST_UNAUTHENTICATED = 32
"""Connections that have yet to show the secret. More could use up the worker's descriptors."""


class _Connection:
    def __init__(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        self.socket = peer
        self.received = bytearray()
        self.is_waiting = False
        # Without it, a writer could answer on a descriptor that has just been closed and reused.
        self._lock = threading.Lock()

    def answer(self) -> None:
        self.is_waiting = False
        with self._lock, suppress(OSError):
            self.socket.send(calls.DONE)

    def close(self) -> None:
        with self._lock:
            frames.hang_up(self.socket)


class RelayServer:
    def __init__(
        self, listener: socket.socket, secret: str, handlers: dict[str, logging.Handler]
    ) -> None:
        self._listener = listener
        self._secret = secret.encode()
        self._writers = {key: Writer(handler) for key, handler in handlers.items()}
        self._connections: set[_Connection] = set()
        self._unauthenticated: list[_Connection] = []
        self._deadline = 0.0
        self._selector = selectors.DefaultSelector()
        self._wakeups, self._waker = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="milvaion-log-relay", daemon=True)

    def start(self) -> None:
        """Starts every thread now, before jobs can use them up."""
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._wakeups, selectors.EVENT_READ)
        for writer in self._writers.values():
            writer.start()
        self._thread.start()

    def close(self) -> None:
        self._deadline = time.monotonic() + _TIME_TO_FINISH
        self._waker.send(b".")
        if self._thread.is_alive():
            self._thread.join()
        for writer in self._writers.values():
            writer.stop()
        for writer in self._writers.values():
            writer.wait(self._deadline)
        for connection in self._connections:
            connection.close()
        for resource in (self._selector, self._wakeups, self._waker):
            resource.close()

    def _serve(self) -> None:
        while not self._deadline or time.monotonic() < self._deadline:
            ready = [key for key, _ in self._selector.select()]
            # The wake-up is never read. Once only it is ready, all the jobs' calls have been read.
            if [key.fileobj for key in ready] == [self._wakeups]:
                return
            for key in ready:
                if key.fileobj is self._listener:
                    self._accept()
                elif key.data in self._connections:
                    try:
                        self._read(key.data)
                    except BlockingIOError:
                        pass
                    except Exception:  # Whatever a job sends, it costs only its connection.
                        self._drop(key.data)

    def _accept(self) -> None:
        try:
            connection = _Connection(self._listener.accept()[0])
            self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        except OSError:  # The job waits in the backlog until a descriptor is free.
            time.sleep(_ACCEPT_RETRY_INTERVAL)
            return
        self._connections.add(connection)
        self._unauthenticated.append(connection)
        if sys.platform == "win32" and len(self._connections) > _MOST_ON_WINDOWS:
            self._drop(connection)
        elif len(self._unauthenticated) > _MOST_UNAUTHENTICATED:
            self._drop(self._unauthenticated[0])

    def _read(self, connection: _Connection) -> None:
        data = connection.socket.recv(frames.READ_SIZE)
        if not data or connection.is_waiting:
            raise ConnectionError
        received = connection.received
        received += data
        if connection in self._unauthenticated:
            if len(received) < len(self._secret):
                return
            if not hmac.compare_digest(received[: len(self._secret)], self._secret):
                raise ConnectionError
            del received[: len(self._secret)]
            self._unauthenticated.remove(connection)
        size = int.from_bytes(received[: calls.HEADER_SIZE])
        if size > calls.LONGEST_FRAME:
            raise ConnectionError
        if len(received) >= calls.HEADER_SIZE + size:
            call = calls.decode(received[calls.HEADER_SIZE :])
            received.clear()
            self._hand_over(call, size, connection)

    def _hand_over(self, call: calls.Call, size: int, connection: _Connection) -> None:
        writer = self._writers[call.handler]
        # Each connection has one call at most, so the rest is what ended jobs have left behind.
        if writer.backlog > calls.LONGEST_FRAME * len(self._connections):
            raise ConnectionError
        connection.is_waiting = True
        writer.add(call, size, connection.answer)

    def _drop(self, connection: _Connection) -> None:
        self._selector.unregister(connection.socket)
        self._connections.remove(connection)
        with suppress(ValueError):
            self._unauthenticated.remove(connection)
        connection.close()
