"""The worker of `dev`. It is the same whether the scheduler is in its process or its parent's."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime

import msgspec

from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, explained
from milvaion_worker.cli.local.live_session import LiveSession
from milvaion_worker.cli.output.live_view import LiveView, status_name
from milvaion_worker.cli.output.reports import clock_time, print_json
from milvaion_worker.cli.output.terminal import echo, paint, reserve_stdout
from milvaion_worker.events import JobEvent
from milvaion_worker.local_scheduler.embedded_worker import OFFLINE
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.protocol.cron import Cron
from milvaion_worker.runtime.launch import stop_signals
from milvaion_worker.worker import warmed_app


class DevWorker:
    _session: LiveSession

    def __init__(self, app_name: str, is_served: bool, as_json: bool) -> None:
        """Loads the app. `is_served` says that clients can dispatch to it."""
        self._json_output = reserve_stdout() if as_json else None
        worker = load_offline_worker(app_name)
        with explained(WRONG_CALL):
            self._app = warmed_app(worker, **OFFLINE)
        self._is_served = is_served
        self._job_names = [job.name for job in self._app.jobs.values()]
        self._view = LiveView(
            [*self._job_names, *(n for g in self._app.workflows for n in (g.name, *g.tasks))],
            err=as_json,
        )
        self._exits = ExitStack()

    def start(self, link: Link) -> None:
        """Forks the template, so call it before this process has a thread or a port."""
        with explained(WRONG_CALL):
            self._session = LiveSession(self._app, link, skip_waits=False, is_endless=True)
        self._exits.enter_context(stop_signals(lambda _: self._session.worker.on_signal()))
        self._exits.callback(self._session.worker.close)

    def run(self) -> None:
        """Show the jobs until the worker stops."""
        self._announce()
        worker = self._session.worker
        worker.fire_schedules()
        with explained(FAILED), closing(self._view):
            self._session.show_until(worker.stopped.exception, self._show, worker.on_signal)

    def close(self) -> None:
        with explained(FAILED):
            self._exits.close()

    def _announce(self) -> None:
        timings = [(each.job_name, each.cron, each.zone) for each in self._app.schedules]
        timings += [(each.name, Cron(each.cron), UTC) for each in self._app.workflows if each.cron]
        if self._is_served:
            names = [*self._job_names, *(graph.name for graph in self._app.workflows)]
            ready = f"{self._app.options.worker_id} is ready for: {', '.join(names)}"
            echo(paint(ready, "cyan"), err=bool(self._json_output))
        elif not timings:
            echo(
                "Nothing will run: the app has no worker.schedule(). "
                "Use `try` for one job, or --port to dispatch from another program.",
                err=True,
            )
        for name, cron, zone in timings:
            due = next(cron.times_after(datetime.now(UTC), zone))
            self._view.say(name, "Next run", clock_time(due), "cyan")

    def _show(self, event: JobEvent) -> None:
        if not self._json_output:
            self._view.show(event)
            return
        fields = {"event": type(event).__name__} | msgspec.to_builtins(event)
        if status := getattr(event, "status", None):
            fields["status"] = status_name(status)
        print_json(fields, self._json_output)
