"""Thread isolation: jobs run inside the worker, and can only be asked to stop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from milvaion_worker.errors import AbortReason
from milvaion_worker.jobs import logging_bridge
from milvaion_worker.jobs.app import App, Job
from milvaion_worker.jobs.invoker import Invoker, Order
from milvaion_worker.jobs.job_log import JobLog, LogSink
from milvaion_worker.jobs.stopping import StopRequest
from milvaion_worker.options import seconds
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted


class ThreadExecutor:
    def __init__(self, app: App) -> None:
        self._app = app
        self._grace = seconds(app.options.kill_grace)
        self._loop = asyncio.get_running_loop()
        self._stuck: dict[asyncio.Future[HandlerOutcome], Order] = {}
        self._all_stuck = asyncio.Event()

    async def serve(self) -> None:
        with logging_bridge.installed(self._app.options.job_log_level):
            await self._all_stuck.wait()
        raise RuntimeError(
            f"{len(self._stuck)} jobs ignored the request to stop and are stuck in threads, which "
            "cannot be killed, so the worker stops. Use isolation='fork', or call "
            "ctx.raise_if_aborted() in long loops."
        )

    async def run(
        self, job: Job, order: Order, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        ended: asyncio.Future[HandlerOutcome] = self._loop.create_future()
        log = JobLog(lambda entry: self._on_loop(sink, entry))
        request = StopRequest(cooperative=True)

        def work() -> None:
            invoker = Invoker(self._app, alone_in_process=False)
            outcome = invoker.run(order, log, request)
            invoker.close()
            self._on_loop(ended.set_result, outcome)

        try:
            # A daemon, so that a stuck job cannot keep the worker from exiting.
            threading.Thread(target=work, name=f"job-{job.name}", daemon=True).start()
        except RuntimeError as error:
            return Failed(f"The worker could not start a thread: {error}.")
        await asyncio.wait((ended, stop), return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            return ended.result()

        request.make(stop.result())
        await asyncio.wait((ended,), timeout=self._grace)
        if ended.done():
            return Interrupted()
        log.close()
        await asyncio.sleep(0)  # Its last lines are queued on the loop.
        self._stuck[ended] = order
        ended.add_done_callback(self._stuck.pop)
        of_this_job = sum(stuck.job_name == job.name for stuck in self._stuck.values())
        all_slots = self._app.options.max_parallel_jobs
        if len(self._stuck) >= all_slots or of_this_job >= job.max_parallel:
            self._all_stuck.set()
        return Interrupted(
            f"The job did not stop within {self._grace:g} s. A thread cannot be killed, "
            "so it may still be running."
        )

    def still_running(self, order: Order) -> asyncio.Future[HandlerOutcome] | None:
        return next((ended for ended, stuck in self._stuck.items() if stuck is order), None)

    async def close(self) -> None:
        """Nothing outlives its job here."""

    def _on_loop(self, callback: Callable[[Any], object], argument: object) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(callback, argument)
