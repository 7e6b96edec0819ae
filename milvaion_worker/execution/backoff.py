"""Paces an executor's retries while the system refuses it a new process or thread."""

import asyncio
from collections.abc import Callable

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 2.0


class Backoff:
    def __init__(self, try_again: Callable[[], None]) -> None:
        self.problem = ""
        """Why the last try failed. Empty if it did not."""
        self._try_again = try_again
        self._delay = _FIRST_DELAY
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_waiting(self) -> bool:
        return self._timer is not None

    def fail(self, problem: str) -> None:
        self.problem = problem
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._delay, self._end_wait)
            self._delay = min(2 * self._delay, _LONGEST_DELAY)

    def succeed(self) -> None:
        self.problem, self._delay = "", _FIRST_DELAY

    def _end_wait(self) -> None:
        self._timer = None
        self._try_again()
