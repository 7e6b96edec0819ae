"""Keeps this instance known to the scheduler, and tells the scheduler of those that have died."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options import seconds
from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.outgoing import Instance, Outgoing
from milvaion_worker.protocol.registration import JobOffer, registration
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.telemetry.host_usage import TreeUsage, describe_host
from milvaion_worker.runtime.waiting import within
from milvaion_worker.transports.interface import Logger, Transport

_HEARTBEATS_PER_REGISTRATION = 4
_SHORTEST_GAP = 0.25
_GAP_BEFORE_FINAL = 0.3
"""The scheduler would apply a closely preceding heartbeat after the final one, and so undo it."""
_SAMPLE_INTERVAL = 5.0
_SHARE_OF_A_CORE_FOR_SAMPLES = 0.005
_TIME_FOR_FIRST_SAMPLE = 2.0


class WorkerHeartbeat:
    def __init__(
        self, app: App, instance: Instance, transport: Transport, fleet: Fleet, logger: Logger
    ) -> None:
        self._app = app
        self._instance = instance
        self._transport = transport
        self._fleet = fleet
        self._logger = logger
        fleet.on_change = self.register_again
        self._interval = seconds(app.options.heartbeat_interval)
        self._host = describe_host()
        self._usage = TreeUsage()
        self._was_sampled = asyncio.Event()
        self._jobs = 0
        self._has_changed = asyncio.Event()
        self._register_at = 0.0
        self._last_sent: asyncio.Future[bool] | None = None
        self._last_sent_at: float | None = None
        """`None` until the broker's answer to the last message has been seen."""

    def count_jobs(self, jobs: int) -> None:
        self._jobs = jobs
        self._has_changed.set()

    def register_again(self) -> None:
        self._register_at = 0.0
        self._has_changed.set()

    async def sample_usage(self) -> NoReturn:
        while True:
            await asyncio.to_thread(self._usage.sample)
            self._was_sampled.set()
            pause = max(_SAMPLE_INTERVAL, self._usage.cost / _SHARE_OF_A_CORE_FOR_SAMPLES)
            await asyncio.sleep(min(pause, self._interval))

    async def send_heartbeats(self) -> NoReturn:
        await self._register_if_due()  # First, since the worker may stop before the sample ends.
        await within(_TIME_FOR_FIRST_SAMPLE, self._was_sampled.wait())
        while True:
            self._has_changed.clear()
            # A heartbeat also follows each registration, which resets the job count to 0.
            is_known = await self._register_if_due() and await self._send(self._heartbeat())
            due_at = asyncio.get_running_loop().time() + self._interval
            await asyncio.sleep(min(_SHORTEST_GAP, self._interval))
            if is_known:
                # Only after the gap, since the scheduler deletes a worker that has no instance.
                await self._retire_lapsed()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due_at):
                    await self._has_changed.wait()

    async def send_final_heartbeat(self) -> None:
        """Call this once `send_heartbeats` is cancelled."""
        if self._last_sent is None:
            return
        if self._last_sent_at is None:
            await asyncio.wait((self._last_sent,))
            self._last_sent_at = time.monotonic()
        await asyncio.sleep(self._last_sent_at + _GAP_BEFORE_FINAL - time.monotonic())
        await self._transport.send(self._heartbeat(stopping=True))

    async def _register_if_due(self) -> bool:
        """Says whether the instance is registered now."""
        if time.monotonic() < self._register_at:
            return True
        self._register_at = time.monotonic() + _HEARTBEATS_PER_REGISTRATION * self._interval
        return await self._send(self._registration())

    async def _retire_lapsed(self) -> None:
        """Send each one's final heartbeat, or its last job count would stand for two minutes."""
        while self._fleet.lapsed:
            entry, share = next(iter(self._fleet.lapsed.items()))
            dead = Instance(self._instance.worker_id, share.instance)
            if not await self._send(outgoing.heartbeat(dead, 0, 0, 0.0, stopping=True)):
                return
            self._fleet.note_retired(entry)
            self._logger.warning(
                "%s has not renewed its lease: it was killed, stands still or is cut off. "
                "It was removed from Milvaion's list of instances, which raises no alert there",
                share.instance,
            )

    async def _send(self, message: Outgoing) -> bool:
        self._last_sent, self._last_sent_at = self._transport.send(message), None
        is_confirmed = await asyncio.shield(self._last_sent)
        self._last_sent_at = time.monotonic()
        if not is_confirmed:
            self.register_again()  # The scheduler may have forgotten us meanwhile.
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
