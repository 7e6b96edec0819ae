"""The waits of an attempt that is not running, and what cuts them short."""

import asyncio
import time

from milvaion_worker.runtime.waiting import resolve
from milvaion_worker.transports.interface import Delivery, Stage


class Patience:
    """It ends with a cancel, a drain, or a recall by the transport."""

    def __init__(self, delivery: Delivery) -> None:
        self.is_cancelled = False
        self._delivery = delivery
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def lasts(self) -> bool:
        return not (self._ended.done() or self._delivery.recalled.done())

    def end(self) -> None:
        resolve(self._ended)

    async def wait(self, *awaited: asyncio.Future[None], timeout: float | None = None) -> None:
        ends = (*awaited, self._ended, self._delivery.recalled)
        await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def park_until(self, unix_time: float) -> None:
        while self.lasts and (left := unix_time - time.time()) > 0:
            self._delivery.enter(Stage.PARKED)
            await self.wait(timeout=left)
