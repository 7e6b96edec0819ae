"""Lets a job's process call an object in the process that started the embedded scheduler.

It carries pickles, so it is for tests only. Its socket is in a directory that only this user
can enter. On Windows it is a named pipe, to which other users cannot write.
"""

import functools
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection
from typing import Any


class LocalRpc:
    """Create it before the fork, and call `serve` after."""

    def __init__(self) -> None:
        self._directory = tempfile.mkdtemp(prefix="milvaion-")
        self.address = os.path.join(self._directory, "rpc")
        if sys.platform == "win32":
            self.address = rf"\\.\pipe\{os.path.basename(self._directory)}"
        self._thread: threading.Thread | None = None

    def serve(self, target: object) -> None:
        listener = connection.Listener(self.address, backlog=128)
        self._thread = threading.Thread(target=_answer, args=(listener, target), daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            with connection.Client(self.address) as peer:
                peer.send(None)
            self._thread.join()
        shutil.rmtree(self._directory)


class Caller:
    def __init__(self, address: str) -> None:
        self._address = address

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        with connection.Client(self._address) as peer:
            peer.send((method, arguments))
            answer = peer.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


def _answer(listener: connection.Listener, target: object) -> None:
    with listener:
        while True:
            # The calling job may be killed in mid-call.
            with suppress(EOFError, OSError), listener.accept() as peer:
                if (call := peer.recv()) is None:
                    return
                try:
                    answer = getattr(target, call[0])(*call[1])
                except Exception as error:
                    answer = error
                peer.send(answer)
