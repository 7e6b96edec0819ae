"""One job, run to its end on the embedded scheduler while the user watches."""

from milvaion_worker.cli.local.live_session import LiveSession
from milvaion_worker.cli.output.live_view import LiveView
from milvaion_worker.client.blocking import Client, Run
from milvaion_worker.events import JobEvent, JobFinished, JobStarted
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.local_scheduler.api import LocalApi
from milvaion_worker.local_scheduler.backend import LocalBackend
from milvaion_worker.protocol.limits import INT32_MAX

MOST_ENDLESS_WAITS = 20
"""How many waits are skipped before a job that could defer or retry for ever is cancelled."""


class SingleRun:
    def __init__(self, app: App, job: Job, view: LiveView, *, skip_waits: bool) -> None:
        self.attempts = 0
        self._app = app
        self._job = job
        self._view = view
        self._skip_waits = skip_waits
        self._endless_waits = 0

    def run(self, raw_data: str) -> Run:
        """Return the run once it has ended and all its events are shown."""
        session = LiveSession(self._app, skip_waits=self._skip_waits)
        occurrence = session.scheduler.dispatch(self._job.name, raw_data, 0)
        client = Client._on(LocalBackend(lambda: LocalApi(session.scheduler), blocks=True))
        run = client.get_run(occurrence.id)
        session.show_until(occurrence.ended.wait, lambda event: self._show(event, run), run.cancel)
        return run

    def _show(self, event: JobEvent, run: Run) -> None:
        self.attempts += isinstance(event, JobStarted)
        self._view.show(event)
        if self._skip_waits and isinstance(event, JobFinished) and event.retry_in is not None:
            self._stop_if_endless(event, run)

    def _stop_if_endless(self, event: JobFinished, run: Run) -> None:
        if event.outcome == "deferred" or self._job.policy.max_retries == INT32_MAX:
            self._endless_waits += 1
            if self._endless_waits == MOST_ENDLESS_WAITS:
                run.cancel()
                why = (
                    f"Cancelling after {MOST_ENDLESS_WAITS} skipped waits, since this could go on "
                    "for ever. Use --wait to let it."
                )
                self._view.say(event.job_name, "warning", why, "yellow")
