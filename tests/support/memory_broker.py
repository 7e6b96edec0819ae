"""The scheduler's side of the in-memory transport, which lives in the worker's own process."""

import contextlib
import secrets
import socket
import threading
from multiprocessing.connection import Connection

from tests.support.messages import Kind, Message


class MemoryBroker:
    """Implements `Broker` for one worker at a time, and passes what it leaves to the next."""

    def __init__(self, sandbox, waiter):
        self._path = str(sandbox.new_directory("memory") / "socket")
        self._waiter = waiter
        self._listener = socket.create_server(self._path, family=socket.AF_UNIX)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._lock = threading.Lock()
        self._link = None
        self._left = []
        self._echoes = set()

    def open(self, receive, worker_id):
        self._receive = receive
        self._acceptor.start()

    def worker_options(self):
        return {"memory_bridge": self._path}

    def send(self, dispatch):
        headers = {"OccurrenceId": dispatch.occurrence_id, "x-retry-count": dispatch.retry_count}
        with self._lock:
            if self._link:
                self._link.send((dispatch.body, headers))
            else:
                self._left.append((dispatch.body, headers))

    def catch_up(self):
        marker = secrets.token_hex(8)
        with self._lock, contextlib.suppress(OSError):
            if self._link:
                self._link.send(marker)
        self._waiter.until(lambda: marker in self._echoes or not self._link, "the worker's echo")

    def count_queued(self, routing_pattern):
        return len(self._left)

    def close(self, routing_patterns):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._serve(Connection(self._listener.accept()[0].detach()))

    def _serve(self, link):
        with link, contextlib.suppress(EOFError, OSError):
            with self._lock:
                self._link = link
                while self._left:
                    link.send(self._left.pop(0))
            while True:
                match link.recv():
                    case ("echo", marker):
                        self._echoes.add(marker)
                    case ("left", queued):
                        self._left += queued
                    case (kind, body, headers):
                        self._receive(Message(Kind(kind), body, headers))
                self._waiter.notify()
        with self._lock:
            self._link = None
        self._waiter.notify()
