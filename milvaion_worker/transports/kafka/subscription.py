"""Keeps one topic read: watches its member of the group, and replaces one that is stuck."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn, Protocol

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.interface import Console
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.member import Member
from milvaion_worker.transports.problems import Cause, diagnose
from milvaion_worker.transports.reachability import Reachability

BLOCKED = "a call to its client has blocked"

_TICK = 0.25


class Cluster(Protocol):
    """Tells whether something other than the member explains a stall."""

    reachability: Reachability

    def check_reachability(self) -> None: ...

    async def is_group_rebalancing(self) -> bool: ...


class Subscription:
    """librdkafka can stall in several ways after an outage, and a new client cures them all."""

    def __init__(
        self,
        topic: str,
        new_member: Callable[[str], Member],
        options: KafkaOptions,
        cluster: Cluster,
        console: Console,
    ) -> None:
        self.topic = topic
        self.has_joined = False
        self._new_member = new_member
        self._stall_timeout = settings.stall_timeout(options)
        self._longest_rebalance = settings.longest_rebalance(options)
        self._cluster = cluster
        self._console = console
        self._member: Member | None = None
        self._open_members: list[Member] = []
        self._last_failure = ""
        """Why the last member was replaced, until a new one has joined."""
        self._commit_problem = ""

    @property
    def problem(self) -> str:
        """Empty during a rebalance, and for a member without partitions."""
        if why := self._why_no_jobs():
            return f"the consumer of {self.topic} takes no jobs: {why}"
        return self._commit_problem

    async def maintain(self) -> NoReturn:
        """Raises `ConfigurationError` if the group refuses the first join."""
        while True:
            # Each new member makes the group rebalance, so one that fails at once must not spin.
            earliest_next = time.monotonic() + self._stall_timeout / 4
            self._open_members = [each for each in self._open_members if not each.ended.done()]
            try:
                self._member = self._new_member(self.topic)
                self._open_members.append(self._member)
                await self._watch(self._member)
            except Exception as failure:
                if isinstance(failure, ConfigurationError) and not self.has_joined:
                    raise
                self._report(failure)
            self.abandon()
            await asyncio.sleep(earliest_next - time.monotonic())

    def abandon(self) -> None:
        """Give up the partitions now. Running jobs run on, as when a partition moves."""
        if self._member:
            self._member.abandon()
        self._member, self._commit_problem = None, ""

    async def close(self) -> None:
        """Call this once `maintain` is cancelled."""
        for member in self._open_members:
            member.leave_group()
        await asyncio.gather(*(asyncio.wrap_future(each.ended) for each in self._open_members))

    def _why_no_jobs(self) -> str:
        member, lately = self._member, time.monotonic() - self._stall_timeout
        # Blocked in a callback, a member that was replaced beats on and keeps its partitions.
        if any(each is not member and each.polled_at < lately for each in self._open_members):
            return BLOCKED
        if member and member.has_consumed:
            return ""  # If it stalls for long, it is replaced.
        return self._last_failure or (member and member.why_not_consuming) or "it has not joined"

    async def _watch(self, member: Member) -> NoReturn:
        while True:
            await self._wait_for_progress(member)
            self._note_joined()

    async def _wait_for_progress(self, member: Member) -> None:
        """Raises if it stalls. The coordinator holds up a whole group for its slowest member."""
        seen, half = member.consumed_at, self._stall_timeout / 2
        rebalance_over_by = time.monotonic() + self._longest_rebalance
        while not await self._progresses(member, seen, within=half):
            self._cluster.check_reachability()  # A network that has gone silent reports no error.
            if await self._progresses(member, seen, within=half):
                return
            if time.monotonic() < rebalance_over_by and await self._cluster.is_group_rebalancing():
                continue
            # A rebalance that has only just ended is not yet in the statistics.
            if not await self._progresses(member, seen, within=half / 2):
                raise ConnectionError(member.why_not_consuming or BLOCKED)

    async def _progresses(self, member: Member, seen: float, *, within: float) -> bool:
        """Counts ticks, so that neither an outage nor a paused worker is held against a member."""
        while within > 0 and not member.failure:
            if member.consumed_at > seen:
                return True
            self._watch_commits(member)
            await asyncio.sleep(_TICK)
            if self._cluster.reachability.is_up:
                within -= _TICK
        if member.failure:
            raise member.failure
        return False

    def _note_joined(self) -> None:
        if self._last_failure:
            self._console.info("A new consumer of %s has joined the group", self.topic)
        self.has_joined, self._last_failure = True, ""

    def _report(self, failure: Exception) -> None:
        problem = diagnose(failure)
        if problem.text != self._last_failure:
            bug = failure if problem.cause is Cause.BUG else None
            self._console.warning(
                "Replacing the consumer of %s: %s", self.topic, problem.text, exc_info=bug
            )
        self._last_failure = problem.text

    def _watch_commits(self, member: Member) -> None:
        """A new member would not help, and would run again what this one has yet to commit."""
        failure, problem = member.commit_failure, ""
        if failure and time.monotonic() - failure.since > self._stall_timeout:
            problem = f"Kafka takes no commits for {self.topic} ({failure.cause})"
        if problem and not self._commit_problem:
            self._console.error("%s. Until it does, finished jobs may run again", problem)
        elif self._commit_problem and not problem:
            self._console.info("No commit for %s is failing any more", self.topic)
        self._commit_problem = problem
