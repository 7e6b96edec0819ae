"""Keeps this instance known to the scheduler: registration, heartbeats and the goodbye."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from milvaion_worker.jobs.app import App
from milvaion_worker.options import seconds
from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.outgoing import Instance, Outgoing
from milvaion_worker.protocol.registration import JobOffer, registration
from milvaion_worker.runtime.coordination.fleet import Fleet
from milvaion_worker.runtime.machine import TreeUsage, describe_host
from milvaion_worker.transports.interface import Transport

_HEARTBEATS_PER_REGISTRATION = 4
_SHORTEST_GAP = 0.25
_GAP_BEFORE_GOODBYE = 0.3
"""The scheduler applies a goodbye ahead of a heartbeat just before it, which then undoes it."""
_LONGEST_SAMPLE_INTERVAL = 5.0


class Presence:
    def __init__(self, app: App, instance: Instance, transport: Transport, fleet: Fleet) -> None:
        self._app = app
        self._instance = instance
        self._transport = transport
        self._fleet = fleet
        fleet.on_change = self.register_again
        self._interval = seconds(app.options.heartbeat_interval)
        self._host = describe_host()
        self._usage = TreeUsage()
        self._jobs = 0
        self._has_news = asyncio.Event()
        self._register_at = 0.0
        self._last_beat: asyncio.Future[bool] | None = None
        self._last_beat_at = 0.0

    def count_jobs(self, jobs: int) -> None:
        self._jobs = jobs
        self._has_news.set()

    def register_again(self) -> None:
        self._register_at = 0.0
        self._has_news.set()

    async def serve(self) -> None:
        await asyncio.to_thread(self._usage.sample)
        await asyncio.gather(self._keep_sampling(), self._keep_beating())

    async def say_goodbye(self) -> None:
        """Call this once `serve` is cancelled."""
        if self._last_beat is None:
            return
        if not self._last_beat.done():
            await self._last_beat
            self._last_beat_at = time.monotonic()
        await asyncio.sleep(self._last_beat_at + _GAP_BEFORE_GOODBYE - time.monotonic())
        await self._transport.send(self._heartbeat(stopping=True))

    async def _keep_sampling(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(self._interval, _LONGEST_SAMPLE_INTERVAL))
            await asyncio.to_thread(self._usage.sample)

    async def _keep_beating(self) -> NoReturn:
        while True:
            self._has_news.clear()
            if not await self._beat():
                self.register_again()  # The scheduler may have forgotten us meanwhile.
            due_at = asyncio.get_running_loop().time() + self._interval
            await asyncio.sleep(min(_SHORTEST_GAP, self._interval))
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due_at):
                    await self._has_news.wait()

    async def _beat(self) -> bool:
        if time.monotonic() >= self._register_at:
            self._register_at = time.monotonic() + _HEARTBEATS_PER_REGISTRATION * self._interval
            if not await asyncio.shield(self._transport.send(self._registration())):
                return False
        # Also right after a registration, which sets the instance's job count to 0.
        self._last_beat = self._transport.send(self._heartbeat())
        is_confirmed = await asyncio.shield(self._last_beat)
        self._last_beat_at = time.monotonic()
        return is_confirmed

    def _heartbeat(self, *, stopping: bool = False) -> Outgoing:
        usage = self._usage
        return outgoing.heartbeat(
            self._instance, self._jobs, usage.memory_bytes, usage.cpu_percent, stopping=stopping
        )

    def _registration(self) -> Outgoing:
        options = self._app.options
        offers = [
            JobOffer(
                name=job.name,
                routing_pattern=job.routing_pattern,
                consumer_id=job.consumer_id,
                capacity=self._fleet.capacity_for(job),
                timeout=job.timeout,
                data_schema=job.definition.data_schema,
                result_schema=job.definition.result_schema,
            )
            for job in self._app.jobs.values()
        ]
        return registration(
            self._instance,
            self._host,
            offers,
            capacity=self._fleet.capacity(),
            version=options.version,
            heartbeat_interval=self._interval,
        )
