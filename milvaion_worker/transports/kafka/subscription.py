"""Keeps one topic read: watches its consumer in the group, and replaces one that is stuck."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn, Protocol

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.group_consumer import GroupConsumer
from milvaion_worker.transports.problems import Cause, diagnose

BLOCKED = "a call to its client has blocked"

_TICK = 0.25


class Cluster(Protocol):
    """Tells whether something other than the consumer explains a stall."""

    connection: ConnectionMonitor

    def check_connection(self) -> None: ...

    async def is_group_rebalancing(self) -> bool: ...


class TopicSubscription:
    """librdkafka can stall in several ways after an outage, and a new client cures them all."""

    def __init__(
        self,
        topic: str,
        new_consumer: Callable[[str], GroupConsumer],
        options: KafkaOptions,
        cluster: Cluster,
        logger: Logger,
    ) -> None:
        self.topic = topic
        self.has_joined = False
        self._new_consumer = new_consumer
        self._stall_timeout = settings.stall_timeout(options)
        self._longest_rebalance = settings.longest_rebalance(options)
        self._cluster = cluster
        self._logger = logger
        self._consumer: GroupConsumer | None = None
        self._open_consumers: list[GroupConsumer] = []
        self._last_failure = ""
        """Why the last consumer was replaced, until a new one has joined."""
        self._commit_problem = ""

    @property
    def problem(self) -> str:
        """Empty during a rebalance, and for a consumer without partitions."""
        if why := self._why_no_jobs():
            return f"the consumer of {self.topic} takes no jobs: {why}"
        return self._commit_problem

    async def maintain(self) -> NoReturn:
        """Raises `ConfigurationError` if the group refuses the first join."""
        while True:
            # Each new consumer makes the group rebalance, so one that fails at once must not spin.
            earliest_next = time.monotonic() + self._stall_timeout / 4
            self._open_consumers = [each for each in self._open_consumers if not each.ended.done()]
            try:
                self._consumer = self._new_consumer(self.topic)
                self._open_consumers.append(self._consumer)
                await self._watch(self._consumer)
            except Exception as failure:
                if isinstance(failure, ConfigurationError) and not self.has_joined:
                    raise
                self._report(failure)
            self.abandon()
            await asyncio.sleep(earliest_next - time.monotonic())

    def abandon(self) -> None:
        """Give up the partitions now. Running jobs continue, as when a partition is reassigned."""
        if self._consumer:
            self._consumer.abandon()
        self._consumer, self._commit_problem = None, ""

    async def close(self) -> None:
        """Call this once `maintain` is cancelled."""
        for consumer in self._open_consumers:
            consumer.leave_group()
        await asyncio.gather(*(asyncio.wrap_future(each.ended) for each in self._open_consumers))

    def _why_no_jobs(self) -> str:
        consumer, stalled_before = self._consumer, time.monotonic() - self._stall_timeout
        # A replaced consumer that is blocked in a callback still heartbeats, so keeps partitions.
        replaced = (each for each in self._open_consumers if each is not consumer)
        if any(each.polled_at < stalled_before for each in replaced):
            return BLOCKED
        if consumer and consumer.has_consumed:
            return ""  # A consumer that stalls for long is replaced.
        return (
            self._last_failure or (consumer and consumer.why_not_consuming) or "it has not joined"
        )

    async def _watch(self, consumer: GroupConsumer) -> NoReturn:
        while True:
            await self._wait_for_progress(consumer)
            self._note_joined()

    async def _wait_for_progress(self, consumer: GroupConsumer) -> None:
        """Raises if the consumer stalls, but allows for a rebalance held up by a slow member."""
        seen, half = consumer.consumed_at, self._stall_timeout / 2
        rebalance_over_by = time.monotonic() + self._longest_rebalance
        while not await self._progresses(consumer, seen, within=half):
            self._cluster.check_connection()  # A network that has gone silent reports no error.
            if await self._progresses(consumer, seen, within=half):
                return
            if time.monotonic() < rebalance_over_by and await self._cluster.is_group_rebalancing():
                continue
            # A rebalance that has only just ended is not yet in the statistics.
            if not await self._progresses(consumer, seen, within=half / 2):
                raise ConnectionError(consumer.why_not_consuming or BLOCKED)

    async def _progresses(self, consumer: GroupConsumer, seen: float, *, within: float) -> bool:
        """Counts ticks, not clock time, so that an outage or a paused worker is not a stall."""
        while within > 0 and not consumer.failure:
            if consumer.consumed_at > seen:
                return True
            self._watch_commits(consumer)
            await asyncio.sleep(_TICK)
            if self._cluster.connection.is_up:
                within -= _TICK
        if consumer.failure:
            raise consumer.failure
        return False

    def _note_joined(self) -> None:
        if self._last_failure:
            self._logger.info("A new consumer of %s has joined the group", self.topic)
        self.has_joined, self._last_failure = True, ""

    def _report(self, failure: Exception) -> None:
        problem = diagnose(failure)
        if problem.text != self._last_failure:
            bug = failure if problem.cause is Cause.BUG else None
            self._logger.warning(
                "Replacing the consumer of %s: %s", self.topic, problem.text, exc_info=bug
            )
        self._last_failure = problem.text

    def _watch_commits(self, consumer: GroupConsumer) -> None:
        """Only report failing commits: a new consumer would not help, and would rerun jobs."""
        failure, problem = consumer.commit_failure, ""
        if failure and time.monotonic() - failure.since > self._stall_timeout:
            problem = f"Kafka takes no commits for {self.topic} ({failure.cause})"
        if problem and not self._commit_problem:
            self._logger.error("%s. Until it does, finished jobs may run again", problem)
        elif self._commit_problem and not problem:
            self._logger.info("No commit for %s is failing any more", self.topic)
        self._commit_problem = problem
