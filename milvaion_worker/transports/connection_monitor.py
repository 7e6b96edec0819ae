"""Whether a service can be reached, and the loop that keeps trying."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.transports.problems import Cause, Problem, diagnose

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_TIME_TO_CLOSE = 1.0

Session = Callable[[Callable[[], None]], Awaitable[object]]
"""Connects, calls its argument, and ends when the connection does.

It reports an outage as an `OSError` or a `ConfigurationError`. Any other error counts as a bug.
"""


class ConnectionMonitor:
    """A service is up while all the connections to it are."""

    def __init__(self, service: str, address: str) -> None:
        self.service = service
        self.address = address
        self.was_tried = asyncio.Event()
        self.came_up = asyncio.Event()
        """`was_tried` and `came_up` are never cleared, and are set after the watchers have run."""
        self.refusal_is_fatal = True
        """True only during start-up. Later, jobs are running and a refusal may be temporary."""
        self.watchers: list[Callable[[ConnectionMonitor], None]] = []
        """Called when the service comes up, and for each new kind of problem while it is down."""
        self.is_up = False
        self.was_up = False
        """The value of `is_up` before the change that the watchers are being told of."""
        self.latest = Problem(Cause.OUTAGE, "it has not answered")
        self.new_bug: Exception | None = None
        """The error behind `latest`, if that is a bug which the watchers have never been shown."""
        self._down: dict[object, Problem] = {}
        self._told_since_up: set[object] = set()
        self._bugs_shown: set[Problem] = set()

    @property
    def problem(self) -> str:
        return self.latest.text

    def report(self, connection: object, error: Exception | None) -> None:
        """Record that a connection is up, or the error that ended it."""
        if error is None:
            self._down.pop(connection, None)
            if self._down:
                self.latest = next(iter(self._down.values()))
            elif not self.is_up:
                self._told_since_up.clear()
                self._tell_watchers(is_up=True)
            return
        problem = self.latest = self._down[connection] = diagnose(error)
        # All outage errors count as one kind, since their text varies during a single outage.
        kind = Cause.OUTAGE if problem.cause is Cause.OUTAGE else problem
        if kind not in self._told_since_up:
            self._told_since_up.add(kind)
            if problem.cause is Cause.BUG and problem not in self._bugs_shown:
                self._bugs_shown.add(problem)
                self.new_bug = error
            self._tell_watchers(is_up=False)

    async def maintain(self, *sessions: Session) -> None:
        """Run each session again and again, with backoff."""
        self._down = dict.fromkeys(sessions, self.latest)
        tasks = [asyncio.create_task(self._repeat(session)) for session in sessions]
        try:
            # With `gather`, a session would be cancelled twice, the second time while it closes.
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            closing = asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.wait((closing,), timeout=_TIME_TO_CLOSE)

    async def _repeat(self, session: Session) -> NoReturn:
        delay = _FIRST_DELAY
        while True:
            began_at = time.monotonic()
            try:
                await session(lambda: self.report(session, None))
                raise ConnectionError("the connection was closed")
            except Exception as error:
                if isinstance(error, ConfigurationError) and self.refusal_is_fatal:
                    raise
                self.report(session, error)
            if time.monotonic() - began_at > _LONGEST_DELAY:
                delay = _FIRST_DELAY
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, _LONGEST_DELAY)

    def _tell_watchers(self, *, is_up: bool) -> None:
        self.was_up, self.is_up = self.is_up, is_up
        for watcher in self.watchers:
            watcher(self)
        self.new_bug = None
        self.was_tried.set()
        if is_up:
            self.came_up.set()
