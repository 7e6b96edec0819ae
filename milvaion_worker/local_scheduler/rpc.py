"""Lets another process call a function on an object in the embedded scheduler's process.

It carries pickles, so it is for development and tests only. Its socket is in a directory that only
this user can enter. On Windows it is a named pipe, to which other users cannot write.
"""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection
from typing import Any

_TIME_TO_ANSWER = 1.0
_LONGEST_DIRECTORY = 80
"""The path of a socket has at most 103 bytes on macOS."""


class LocalRpc:
    """Create it before the fork, and call `serve` after."""

    def __init__(self, target: object) -> None:
        self._target = target
        is_too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_DIRECTORY
        parent = "/tmp" if is_too_long and sys.platform != "win32" else None
        self._directory = tempfile.mkdtemp(prefix="milvaion-", dir=parent)
        self.address = os.path.join(self._directory, "rpc")
        if sys.platform == "win32":
            self.address = rf"\\.\pipe\{os.path.basename(self._directory)}"
        self._acceptor: threading.Thread | None = None
        self._is_closing = False

    def serve(self) -> None:
        listener = connection.Listener(self.address, backlog=128)
        self._acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        if self._acceptor:
            self._is_closing = True
            with suppress(OSError):  # Another caller has woken the acceptor first.
                connection.Client(self.address).close()
            self._acceptor.join()
        shutil.rmtree(self._directory)

    def _accept(self, listener: connection.Listener) -> None:
        """Each call gets a thread, since a worker's call for its next command waits."""
        calls: list[threading.Thread] = []
        with listener:
            while not self._is_closing:
                with suppress(OSError):
                    peer = listener.accept()
                    calls = [thread for thread in calls if thread.is_alive()]
                    calls.append(threading.Thread(target=self._answer, args=(peer,), daemon=True))
                    calls[-1].start()
        for thread in calls:
            thread.join(_TIME_TO_ANSWER)

    def _answer(self, peer: "connection.Connection[Any, Any]") -> None:
        with suppress(EOFError, OSError), peer:  # The calling job may be killed in mid-call.
            function, arguments, keywords = peer.recv()
            try:
                answer = function(self._target, *arguments, **keywords)
            except Exception as error:
                answer = error
            peer.send(answer)


def call(address: str, function: Callable[..., object], arguments: object, keywords: object) -> Any:
    with connection.Client(address) as peer:
        peer.send((function, arguments, keywords))
        answer = peer.recv()
    if isinstance(answer, Exception):
        raise answer
    return answer
