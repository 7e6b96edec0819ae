"""The relay's life in the worker."""

import os
import socket
import sys
import weakref
from contextlib import ExitStack, closing

from milvaion_worker.execution.log_relay.route import Route, describe_handlers, describe_loggers

_listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class LogRelay:
    """Created in the worker after the warm-ups, and before the template forks."""

    def __init__(self, *, spawns: bool) -> None:
        """A spawned process may lack any of the worker's handlers, whereas a fork has them all."""
        described = describe_handlers()
        self._handlers = {
            entry.key: handler
            for handler, entry in described
            if entry.output or (spawns and not entry.console)
        }
        self._exits = ExitStack()
        self._listener: socket.socket | None = None
        address: str | tuple[str, int] = ""
        if self._handlers:
            self._listener, address = _listen()
            self._exits.enter_context(self._listener)
            _listeners.add(self._listener)
        entries = {entry.key: entry for _, entry in described}
        self.route = Route(address, os.urandom(16).hex(), entries, describe_loggers())

    def serve(self) -> None:
        """Called once the template has forked, so that it may start threads."""
        if self._listener:
            from milvaion_worker.execution.log_relay.server import RelayServer

            server = RelayServer(self._listener, self.route.secret, self._handlers)
            self._exits.enter_context(closing(server)).start()

    def close(self) -> None:
        """Called once all job processes are gone, whether or not `serve` was."""
        self._exits.close()


def close_inherited_listeners() -> None:
    for listener in list(_listeners):
        listener.close()


def _listen() -> tuple[socket.socket, str | tuple[str, int]]:
    """Neither kind of address is a file, so a killed worker leaves nothing behind."""
    if sys.platform == "linux":
        name = f"\0milvaion-logs-{os.urandom(8).hex()}"
        return socket.create_server(name, family=socket.AF_UNIX, backlog=socket.SOMAXCONN), name
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    return listener, listener.getsockname()
