"""Whether a service can be reached, and the loop that keeps trying."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from milvaion_worker.errors import ConfigurationError

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0

Session = Callable[[Callable[[], None]], Awaitable[object]]
"""Connects, calls its argument, and ends when the connection does."""


class Reachability:
    """A service is up while all the connections to it are."""

    def __init__(self, service: str, address: str) -> None:
        self.service = service
        self.address = address
        self.was_tried = asyncio.Event()
        self.came_up = asyncio.Event()
        """Both are set for good, and only after the watchers were called."""
        self.refusal_is_fatal = True
        """Only at the start. Later, jobs are running and the server may be in mid-change."""
        self.watchers: list[Callable[[Reachability], None]] = []
        """Called when it comes up, goes down, or fails its first try."""
        self._problems: dict[object, str | None] = {}
        self._reported_up: bool | None = None

    @property
    def is_up(self) -> bool:
        return bool(self._reported_up)

    @property
    def problem(self) -> str:
        return next(filter(None, self._problems.values()), "it has not answered")

    def report(self, connection: object, problem: str | None) -> None:
        if problem is None:
            self._problems.pop(connection, None)
        else:
            self._problems[connection] = problem
        is_up = not self._problems
        if is_up != self._reported_up and (is_up or problem):
            self._reported_up = is_up
            for watcher in self.watchers:
                watcher(self)
            self.was_tried.set()
            if is_up:
                self.came_up.set()

    async def maintain(self, *sessions: Session) -> None:
        """Run each session again and again, with backoff."""
        self._problems = dict.fromkeys(sessions)
        tasks = [asyncio.create_task(self._repeat(session)) for session in sessions]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _repeat(self, session: Session) -> NoReturn:
        delay = _FIRST_DELAY
        while True:
            began_at = time.monotonic()
            try:
                await session(lambda: self.report(session, None))
                problem = "the connection was closed"
            except Exception as error:
                if isinstance(error, ConfigurationError) and self.refusal_is_fatal:
                    raise
                problem = _describe(error)
            self.report(session, problem)
            if time.monotonic() - began_at > _LONGEST_DELAY:
                delay = _FIRST_DELAY
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, _LONGEST_DELAY)


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error).rstrip(".") or type(error).__name__
