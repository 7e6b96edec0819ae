"""A job's connections to the relay."""

import os
import socket

from milvaion_worker.execution.log_relay import calls
from milvaion_worker.execution.log_relay.route import Route


class RelayClient:
    """A call has a connection to itself, so there is no lock for an abort or a fork to strand."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._idle: list[tuple[int, socket.socket]] = []
        # A job that has used up its descriptors still has to log just that.
        self._spare_descriptors = [os.open(os.devnull, os.O_RDONLY)]

    def call(self, call: calls.Call) -> None:
        frame = calls.encode(call)
        connection = self._take_idle() or self._connect()
        try:
            connection.sendall(frame)
            if connection.recv(1) != calls.DONE:
                raise ConnectionError("The worker did not take the log record.")
        except BaseException:  # After an abort in mid-frame, the stream is of no more use.
            connection.close()
            raise
        self._idle.append((os.getpid(), connection))

    def _take_idle(self) -> socket.socket | None:
        while True:
            try:
                pid, connection = self._idle.pop()
            except IndexError:
                return None
            if pid == os.getpid():
                return connection
            connection.close()  # It belongs to the process that this one was forked from.

    def _connect(self) -> socket.socket:
        address = self._route.address
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        try:
            connection = socket.socket(family)
        except OSError:
            if not self._spare_descriptors:
                raise
            os.close(self._spare_descriptors.pop())
            connection = socket.socket(family)
        try:
            connection.setblocking(True)  # The app may have set a default timeout.
            if family == socket.AF_INET:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.connect(address)
            connection.sendall(self._route.secret.encode())
        except BaseException:
            connection.close()
            raise
        return connection
