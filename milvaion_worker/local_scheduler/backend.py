"""The ordinary client's backend, with the local routes in place of the network."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import httpx

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.client.dispatches import Dispatch
from milvaion_worker.client.rest.backend import RestBackend
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.jobs.running.current import current_job
from milvaion_worker.local_scheduler import routes
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.exchange import Request
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.options.client import ClientOptions


class LocalBackend(RestBackend):
    longest_pause = 0.02
    shortest_delay = None
    wait_for_sync = engine_pass_time = 0.0
    is_local = True

    def __init__(self, link: Callable[[], Link], worker_id: str, *, blocks: bool) -> None:
        """`link` is called for each request, so it can start the scheduler at the first."""
        options = ClientOptions(api_url="http://local-scheduler.invalid", worker_id=worker_id)
        super().__init__(options, blocks=blocks, pool=_RoutesPool(link, blocks=blocks))
        self._link = link

    def check_job(self, target: Target) -> None:
        worker_id = target.worker_id or self.worker_id or ""
        self._link().call(EmbeddedScheduler.check_job, worker_id, target.name)

    async def dispatch(self, dispatch: Dispatch) -> RunHandle:
        self.check_job(dispatch.target)
        return await super().dispatch(dispatch)


class _RoutesPool:
    """It uses no `httpx.Client`, so no proxy, HTTP mock or request log sees these requests."""

    def __init__(self, link: Callable[[], Link], *, blocks: bool) -> None:
        self._link = link
        self._blocks = blocks

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        sent = httpx.Request(method, url, json=options["json"], params=options["params"])
        ctx = current_job()
        request = Request(
            method, sent.url.raw_path.decode(), sent.content, ctx.occurrence_id if ctx else None
        )
        reply = self._link().call(routes.answer, request)
        return httpx.Response(reply.status, content=reply.body, request=sent)

    async def sleep(self, seconds: float) -> None:
        # The client sleeps only while it waits for a run, which would now be for ever.
        problem = "The scheduler stopped before the run ended."
        self._link().call(EmbeddedScheduler.raise_if_closed, problem)
        if self._blocks:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """None is needed: there is no login, and a definition that is created twice exists once."""
        return nullcontext()

    async def close(self) -> None:
        """There is no connection to close."""
