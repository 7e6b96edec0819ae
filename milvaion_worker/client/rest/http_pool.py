"""The only part of the client that waits, in a blocking and an async version.

httpx logs each request. Those lines are muted, so that they stay out of a calling job's log.
"""

import asyncio
import os
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

import httpx

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.running import logging_bridge


class HttpPool(Protocol):
    async def request(self, method: str, url: str, **options: Any) -> httpx.Response: ...

    async def sleep(self, seconds: float) -> None: ...

    def lock(self, name: str) -> AbstractAsyncContextManager[None]: ...

    async def close(self) -> None: ...


class BlockingHttpPool:
    """Connections and locks are kept by process, since neither is of use after a fork."""

    def __init__(self) -> None:
        self._tls = _tls_context()  # Slow to build, so built once here for forked jobs to inherit.
        self._pools: dict[int, httpx.Client] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        pid = os.getpid()
        pool = self._pools.get(pid) or self._pools.setdefault(pid, httpx.Client(verify=self._tls))
        with logging_bridge.muted():
            return pool.request(method, url, **options)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        with self._locks.setdefault((os.getpid(), name), threading.Lock()):
            yield

    async def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            with logging_bridge.muted():
                pool.close()


class _LoopState:
    def __init__(self, pool: httpx.AsyncClient) -> None:
        self.pool = pool
        self.locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)


class AsyncHttpPool:
    """Connections and locks are kept by event loop, and a forked process starts its own."""

    def __init__(self) -> None:
        self._tls = _tls_context()
        self._loops: dict[asyncio.AbstractEventLoop, _LoopState] = {}

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        with logging_bridge.muted():
            return await self._loop_state().pool.request(method, url, **options)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def lock(self, name: str) -> asyncio.Lock:
        return self._loop_state().locks[name]

    async def close(self) -> None:
        if state := self._loops.pop(asyncio.get_running_loop(), None):
            with logging_bridge.muted():
                await state.pool.aclose()

    def _loop_state(self) -> _LoopState:
        if (loop := asyncio.get_running_loop()) not in self._loops:
            for closed in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(closed, None)
            self._loops[loop] = _LoopState(httpx.AsyncClient(verify=self._tls))
        return self._loops[loop]


def _tls_context() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigurationError(
            f"Cannot load the CA certificates: {error.strerror}. Check SSL_CERT_FILE."
        ) from None
