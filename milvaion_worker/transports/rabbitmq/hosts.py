"""Chooses which of RabbitMQ's hosts to connect to."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kinds import without_login
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.problems import Cause, diagnose
from milvaion_worker.transports.rabbitmq.client import Connection
from milvaion_worker.transports.rabbitmq.connection import close, log_in, using

_HEAD_START = 0.5
"""Seconds after which the next host is tried too, so that a silent host costs only this long."""

_Logins = dict[asyncio.Task[Connection], str]
"""The URL of each login, in the order in which the logins began."""


class Hosts:
    def __init__(self, urls: Sequence[str], logger: Logger) -> None:
        self._urls = list(urls)
        self._logger = logger
        self._first = 0
        """The index of the host at which the next round begins."""
        self._passed_over: set[str] = set()
        self.monitor = ConnectionMonitor("RabbitMQ", _addresses(urls))
        """Its `address` follows the hosts that the latest success or failure was about."""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        """Log in at the first host that allows it. If the block fails, that host goes last."""
        url, connection = await self._log_in_anywhere()
        self._first = index = self._urls.index(url)
        self.monitor.address = without_login(url)
        try:
            async with using(connection):
                yield connection
        except Exception:
            self._first = (index + 1) % len(self._urls)
            self.monitor.address = without_login(url)
            raise

    async def _log_in_anywhere(self) -> tuple[str, Connection]:
        untried = self._urls[self._first :] + self._urls[: self._first]
        logins: _Logins = {}
        chosen = None
        try:
            while not (chosen := next(filter(_has_succeeded, logins), None)):
                if untried:
                    url = untried.pop(0)
                    logins[asyncio.create_task(log_in(url))] = url
                if not (pending := [login for login in logins if not login.done()]):
                    self._raise_failure(logins)
                timeout = _HEAD_START if untried else None
                await asyncio.wait(pending, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            self._warn_of_passed_over(logins, chosen)
            return logins[chosen], chosen.result()
        finally:
            await asyncio.gather(*(_abandon(login) for login in logins if login is not chosen))

    def _raise_failure(self, logins: _Logins) -> NoReturn:
        """A refusal counts only if all hosts refuse, since a node that is booting refuses too."""
        self.monitor.address = _addresses(self._urls)
        errors = {url: _error_of(login) for login, url in logins.items()}
        for error in errors.values():
            if len(errors) == 1 or diagnose(error).cause is not Cause.OUTAGE:
                raise error
        if all(isinstance(error, ConfigurationError) for error in errors.values()):
            raise errors[self._urls[0]]
        reasons = (f"{without_login(url)}: {diagnose(errors[url]).text}" for url in self._urls)
        raise ConnectionError(f"every host failed ({'; '.join(reasons)})")

    def _warn_of_passed_over(self, logins: _Logins, chosen: asyncio.Task[Connection]) -> None:
        self._passed_over.discard(logins[chosen])
        for login, url in logins.items():
            if login is chosen:
                return
            if url not in self._passed_over:
                self._passed_over.add(url)
                problem = diagnose(_error_of(login)).sentence(f"RabbitMQ at {without_login(url)}")
                self._logger.warning("%s. Using %s.", problem, without_login(logins[chosen]))


def _addresses(urls: Sequence[str]) -> str:
    return ", ".join(map(without_login, urls))


def _has_succeeded(login: asyncio.Task[Connection]) -> bool:
    return login.done() and not login.cancelled() and not login.exception()


def _error_of(login: asyncio.Task[Connection]) -> Exception:
    error = login.exception() if login.done() else None
    return error if isinstance(error, Exception) else TimeoutError()


async def _abandon(login: asyncio.Task[Connection]) -> None:
    login.cancel()
    await asyncio.wait((login,))
    if _has_succeeded(login):
        await close(login.result())
