"""All the attempts that an instance has in hand, and the events that come to them from outside."""

import asyncio
from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NoReturn

from milvaion_worker.runtime.attempt.machine import Cancel, Event, PlaceInLine, Signal
from milvaion_worker.runtime.attempt.runner import Runner
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.interface import Delivery, Stage


class Attempts:
    def __init__(self, context: WorkerContext) -> None:
        self.received = 0
        self.stuck: set[Runner] = set()
        """Attempts that are over, but whose threads still run and occupy slots."""
        self._on_empty = asyncio.Event()
        self._context = context
        self._by_key: dict[str, list[Runner]] = {}  # Only the first of each key may run.
        self._by_occurrence: dict[str, list[Runner]] = {}  # Cancels can come by the thousand.
        self._is_draining = False
        self._last_cancel = Cancel(heard_at=-inf)

    def __iter__(self) -> Iterator[Runner]:
        return iter([runner for runners in self._by_key.values() for runner in runners])

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def count(self, stage: Stage) -> int:
        return sum(runner.state.stage is stage for runner in self)

    def receive(self, delivery: Delivery) -> None:
        key = delivery.identity.key
        runner = Runner(delivery, self._context, self._on_settled)
        self._by_key.setdefault(key, []).append(runner)
        self._by_occurrence.setdefault(delivery.message.occurrence_id, []).append(runner)
        self.received += 1
        delivery.on_event = partial(self._update_queue, key)
        if delivery.message.occurrence_id in self._context.claims.cancelled:
            runner.post(self._last_cancel)  # Its own cancel is that one, or an earlier one.
        if self._is_draining:
            runner.post(Signal.DRAIN)
        # An attempt that ended at once would make the transport deliver again, recursively.
        asyncio.get_running_loop().call_soon(delivery.on_event)

    def cancel(self, occurrence_id: str, *, is_saved: bool = False) -> None:
        """The job's message may come later, or to an instance that has not started yet."""
        if occurrence_id not in self._context.claims.cancelled:
            self._context.claims.cancelled.add(occurrence_id)
            self._last_cancel = Cancel(heard_at=asyncio.get_running_loop().time())
            if not is_saved:
                self._context.claims.save_cancel(occurrence_id)
            for runner in list(self._by_occurrence.get(occurrence_id, ())):
                runner.post(self._last_cancel)

    def drain(self) -> None:
        """Give back whatever is not running, from now on."""
        self._is_draining = True
        self.post(Signal.DRAIN)

    def post(self, event: Event) -> None:
        for runner in self:
            runner.post(event)

    def renew_claims(self) -> None:
        self._context.pauses.check()
        self.post(claims.Signal.RENEW)
        self._context.limiter.renew()

    async def keep_renewing(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._context.pauses.interval)
            self.renew_claims()

    async def wait_until_none(self) -> None:
        while self._by_key:
            self._on_empty.clear()
            await self._on_empty.wait()

    def _on_settled(self, runner: Runner) -> None:
        key = runner.delivery.identity.key
        _remove(self._by_occurrence, runner.delivery.message.occurrence_id, runner)
        _remove(self._by_key, key, runner)
        if stuck := runner.admission.stuck:
            self.stuck.add(runner)
            stuck.add_done_callback(lambda _: self.stuck.discard(runner))
        if key in self._by_key:
            self._update_queue(key, settled=runner)
        if not self._by_key:
            self._on_empty.set()

    def _update_queue(self, key: str, settled: Runner | None = None) -> None:
        runners = list(self._by_key.get(key, ()))
        are_all_lost = all(runner.delivery.is_lost for runner in runners)
        # A workflow sends its next message under this key only once a final status is out.
        is_acked = settled and settled.state.is_reported_here
        reported_at = settled.state.reported_at if settled and is_acked else -inf
        for runner in runners:
            delivery, identity = runner.delivery, runner.delivery.identity
            may_be_done = identity.may_be_duplicate or identity.has_hopped
            is_done = may_be_done and (
                key in self._context.claims.done or runner.received_at < reported_at
            )
            runner.post(
                PlaceInLine(
                    is_first=runner is runners[0],
                    is_reported_here=is_done,
                    is_recalled=delivery.is_recalled,
                    are_all_lost=are_all_lost,
                )
            )


def _remove(index: dict[str, list[Runner]], name: str, runner: Runner) -> None:
    index[name].remove(runner)
    if not index[name]:
        del index[name]
