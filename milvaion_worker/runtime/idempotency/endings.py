"""The endings of runs that their keys' records have yet to learn, because Redis was away."""

import asyncio
from collections import deque

from milvaion_worker.runtime.records.client import Call, RecordClient, Reply, Request

_MOST_UNSENT = 10_000
_RESEND_INTERVAL = 0.25


class KeyEndings:
    """A release that was lost would leave a failed run's key taken for a day."""

    def __init__(self, records: RecordClient, *, has_redis: bool) -> None:
        self._records = records
        self._unsent: deque[Call] = deque(maxlen=_MOST_UNSENT if has_redis else 0)
        self._timer: asyncio.TimerHandle | None = None

    async def send(self, call: Call) -> None:
        """Returns once Redis has answered or is known to be away. Cancelling it stops nothing."""
        answered = asyncio.Event()
        self._ask(call, answered)
        await answered.wait()

    def resend(self) -> None:
        while self._unsent and self._records.is_available:
            self._ask(self._unsent.popleft())

    def _ask(self, call: Call, answered: asyncio.Event | None = None) -> None:
        def on_answer(reply: Reply | None) -> None:
            if reply is None and not self._records.is_available:
                self._unsent.append(call)
                self._resend_later()
            if answered:
                answered.set()

        self._records.ask(Request(call, on_answer))

    def _resend_later(self) -> None:
        if self._unsent and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_RESEND_INTERVAL, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.resend()
        self._resend_later()
