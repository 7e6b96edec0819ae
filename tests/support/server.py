"""What the private servers have in common."""

import abc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.network import answers, free_port
from tests.support.waiting import Waiter

_BOOT_DEADLINE = 180


def missing(program):
    pytest.fail(
        f"These tests need {program}. `make test` installs it on Debian and Ubuntu.", pytrace=False
    )


def start_together(servers):
    """A node of a cluster may not finish its boot until a majority of the nodes is up."""
    with ThreadPoolExecutor(len(servers)) as pool:
        for starting in [pool.submit(server.start) for server in servers]:
            starting.result()


class Server(abc.ABC):
    """Keeps its port and its files across `stop()` and `start()`."""

    name: str
    greeting: bytes
    """Bytes that it answers once it is ready."""

    def __init__(self, sandbox):
        if os.environ.get("TEST_WITHOUT_SERVERS"):
            pytest.fail(
                f"This test needs {self.name}, and `make quick` allows no server. "
                "Move the test out of the directories in the Makefile's QUICK.",
                pytrace=False,
            )
        self.sandbox = sandbox
        self.directory = sandbox.new_directory(self.name)
        self.port = free_port()
        self._process = None

    @abc.abstractmethod
    def spawn(self):
        """Start its process."""

    def start(self):
        """Does nothing if it is running."""
        if self._process and self._process.exit_code is None:
            return
        process = self._process = self.spawn()
        waiter = Waiter()
        waiter.witnesses.append(process.last_lines)
        waiter.until(
            lambda: process.exit_code is not None or answers(self.port, self.greeting),
            f"{self.name} to start",
            _BOOT_DEADLINE,
        )
        if process.exit_code is not None:
            waiter.fail(f"{self.name} exited with code {process.exit_code}.")

    def stop(self):
        self._process.send_signal(signal.SIGTERM)
        Waiter().until(lambda: not self._process.family(), f"{self.name} to stop")
        self._process.destroy()

    def kill(self):
        """SIGKILL all its processes, so that it can neither save anything nor say goodbye."""
        self._process.destroy()
        # A killed process drops out of its family a moment before the kernel closes its sockets.
        Waiter().until(lambda: not answers(self.port, self.greeting), f"{self.name} to die")
