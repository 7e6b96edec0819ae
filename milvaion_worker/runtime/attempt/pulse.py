"""Tells the scheduler, again and again, that an occurrence is alive."""

import asyncio
import math

from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.transports.interface import Transport

_BEATS_PER_ZOMBIE_TIMEOUT = 3
_DELAY_AFTER_FAILURE = 1.0


class Pulse:
    """Stop it before the final status: a Running that arrives after that one erases it."""

    def __init__(
        self, instance: Instance, transport: Transport, message: JobMessage, interval: float
    ) -> None:
        self._instance = instance
        self._transport = transport
        self._message = message
        zombie_timeout = message.job.zombie_timeout or float("inf")
        self._interval = min(interval, zombie_timeout / _BEATS_PER_ZOMBIE_TIMEOUT)
        self._untold_start: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._sending: asyncio.Future[bool] | None = None
        self._last_beat: asyncio.Future[bool] | None = None
        self._heard_at = -math.inf

    def start(self, started_at: float | None = None) -> None:
        """Beat now. `started_at` is repeated until one beat with it is confirmed."""
        self.stop()
        self._untold_start = started_at
        self._beat()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._sending:
            self._sending.remove_done_callback(self._on_sent)
        self._timer = self._sending = None

    async def fall_silent(self) -> None:
        """Stop, and see the last beat arrive, before another instance can get to the job."""
        sending = self._sending
        self.stop()
        if sending and not sending.done():
            await asyncio.wait((sending,))

    async def was_heard_after(self, loop_time: float) -> bool:
        """Waits for a beat that is still on its way."""
        if self._last_beat:
            await asyncio.wait((self._last_beat,))
        return self._heard_at > loop_time

    def _note_arrival(self, sent: asyncio.Future[bool]) -> None:
        if not sent.cancelled() and sent.result():
            self._heard_at = asyncio.get_running_loop().time()

    def _beat(self) -> None:
        status = outgoing.running(self._instance, self._message, self._untold_start)
        self._sending = self._last_beat = self._transport.send(status)
        self._sending.add_done_callback(self._note_arrival)
        self._sending.add_done_callback(self._on_sent)

    def _on_sent(self, sent: asyncio.Future[bool]) -> None:
        # Counted from the confirm, so that no beats pile up before a blocked broker.
        if sent is not self._sending or sent.cancelled():
            return
        delay = self._interval
        if sent.result():
            self._untold_start = None
        else:
            delay = min(delay, _DELAY_AFTER_FAILURE)
        self._timer = asyncio.get_running_loop().call_later(delay, self._beat)
