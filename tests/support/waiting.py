"""Waits that end when their event comes, and explain themselves when it does not."""

import threading
import time

import pytest

# Long enough for a loaded machine: a deadline only turns a hang into a failure.
DEADLINE = 45
_POLL_INTERVAL = 0.02


class Waiter:
    """Shared by the fixtures of one test, so that any failed wait shows all that they saw."""

    def __init__(self):
        self.witnesses = []
        """Functions that each return a text for the message of a failed wait."""
        self._changed = threading.Event()

    def notify(self):
        self._changed.set()

    def until(self, check, what, timeout=DEADLINE):
        """Return the first true value of `check()`."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while True:
            self._changed.clear()
            if found := check():
                return found
            if time.monotonic() > deadline:
                self.fail(f"Waited {timeout} s for {what}.")
            # Files, ports and processes cannot notify.
            self._changed.wait(_POLL_INTERVAL)

    def fail(self, problem):
        __tracebackhide__ = True
        pytest.fail("\n\n".join([problem, *(witness() for witness in self.witnesses)]))
