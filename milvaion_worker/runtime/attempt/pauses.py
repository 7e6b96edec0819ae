"""Notices that the whole worker stood still, as under SIGSTOP or in a frozen container."""

import asyncio
from math import inf

_TOLERANCE = 1.0
_TIME_TO_CATCH_UP = 1.0


class PauseDetector:
    """After a pause, the transport needs time to learn which deliveries the broker took back."""

    def __init__(self, interval: float) -> None:
        self.interval = interval  # The longest time between two calls of `check`.
        self._loop = asyncio.get_running_loop()
        self._checked_at = self._loop.time()
        self._caught_up_at = -inf

    def check(self) -> float:
        """Return the time until which no attempt should start a job or send a status."""
        last, self._checked_at = self._checked_at, self._loop.time()
        if self._checked_at > last + self.interval + _TOLERANCE:
            self._caught_up_at = self._checked_at + _TIME_TO_CATCH_UP
        return self._caught_up_at
