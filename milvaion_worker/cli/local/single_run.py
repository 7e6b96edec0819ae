"""One job or workflow and its follow-ups, run to their end while the user watches."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from milvaion_worker.cli.local.live_session import LiveSession
from milvaion_worker.cli.output.live_view import LiveView
from milvaion_worker.client.records import LogLine, RunResult, stored_result
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.client.workflow_results import WorkflowResult
from milvaion_worker.client.workflow_runs import WorkflowRun
from milvaion_worker.events import JobEvent, JobFinished, JobStarted
from milvaion_worker.jobs.data.dispatch_data import JsonText
from milvaion_worker.jobs.data.results import guess_result
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.workflows.graph import Graph
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import Link, with_local_clients
from milvaion_worker.local_scheduler.records import Definition, Occurrence
from milvaion_worker.local_scheduler.rpc import LocalRpc
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.payload import read_options

MOST_ENDLESS_WAITS = 20
"""How many waits are skipped before a job that could defer or retry for ever is cancelled."""
MOST_ROUNDS = 20
"""How often a job may follow itself, directly or through others, before all is cancelled."""
MOST_LATE_ROUNDS = 500
"""The same for all runs past a third round, since a job can dispatch itself twice each time."""


class RunReport(NamedTuple):
    job_name: str
    outcome: RunResult[Any]
    attempts: int
    logs: list[LogLine]
    id: str
    is_follow_up: bool


class SingleRun:
    def __init__(self, app: App, view: LiveView, *, skip_waits: bool) -> None:
        self._attempts: Counter[str] = Counter()
        """By the id of the run."""
        self._first_id = ""
        self._was_cut_short = False
        self._app = app
        self._view = view
        self._skip_waits = skip_waits
        self._scheduler = EmbeddedScheduler()
        self._endless_waits: Counter[str] = Counter()
        self._rounds: dict[str | None, Counter[str]] = {}
        """For each run, how often each job occurs among it and the runs that led to it."""
        self._late_rounds = 0
        self._endless_job: str | None = None

    def run_job(self, job: Job, raw_data: str) -> list[RunReport]:
        """Return the job's run and its follow-ups, once all have ended and been shown."""

        def dispatch() -> None:
            fields = Definitions(self._app.options.worker_id).standing(job.name)
            definition = msgspec.convert(fields, Definition)
            self._first_id = self._scheduler.dispatch(definition, raw_data).id

        return self._run(dispatch)

    def run_workflow(self, graph: Graph, raw_input: str) -> tuple[WorkflowResult, list[RunReport]]:
        """Return its outcome, and the runs of its steps and their follow-ups."""
        client = with_local_clients(self._app, Link(None, self._scheduler)).clients.blocking
        started: list[WorkflowRun] = []
        self._view.make_room_for([graph.name, *graph.tasks])
        runs = self._run(lambda: started.append(client.trigger(graph.name, JsonText(raw_input))))
        self._scheduler.cancel_all()  # As in Milvaion, a step that was cancelled ends no run.
        return started[0].wait(), runs

    def have_succeeded(self, follow_ups: list[RunReport]) -> bool:
        """A follow-up that never ran is no failure, unless this command cancelled it."""
        return all(
            run.outcome.status is Status.COMPLETED
            for run in follow_ups
            if run.attempts or (self._was_cut_short and run.outcome.status is not Status.SKIPPED)
        )

    def _run(self, start: Callable[[], None]) -> list[RunReport]:
        scheduler = self._scheduler
        if self._skip_waits:
            scheduler.on_dispatch = self._stop_if_endless_chain
        with closing(LocalRpc(scheduler)) as rpc:
            link = Link(rpc.address, scheduler)
            session = LiveSession(self._app, link, skip_waits=self._skip_waits)
            session.worker.stopped.add_done_callback(lambda end: scheduler.close(end.exception()))
            rpc.serve()
            with closing(session.worker):
                start()
                session.show_until(scheduler.wait_until_idle, self._show, self._cancel_all)
        if self._endless_job:
            why = "Cancelled all runs, since this job kept following itself and"
            self._warn(self._endless_job, why)
        if scheduler.store.unfinished:
            scheduler.raise_if_closed("The worker stopped before the job ended.")
        return list(map(self._report_of, scheduler.store.occurrences.values()))

    def _report_of(self, run: Occurrence) -> RunReport:
        stored = stored_result(run.job_name, run.status, run.result, run.exception)
        outcome = replace(stored, result=guess_result(stored.result))
        logs = msgspec.convert(run.logs, list[LogLine])
        return RunReport(
            run.job_name, outcome, self._attempts[run.id], logs, run.id, bool(run.dispatched_by)
        )

    def _cancel_all(self) -> None:
        self._was_cut_short = True
        self._scheduler.cancel_all()

    def _show(self, event: JobEvent) -> None:
        self._attempts[event.occurrence_id] += isinstance(event, JobStarted)
        if event.occurrence_id != self._first_id:
            self._view.make_room_for([event.job_name, *(j.name for j in self._app.jobs.values())])
        run = self._scheduler.store.occurrences.get(event.occurrence_id)
        self._view.show(replace(event, job_name=run.step_name) if run and run.step_name else event)
        if self._skip_waits and isinstance(event, JobFinished) and event.retry_in is not None:
            self._stop_if_endless_waits(event)

    def _stop_if_endless_waits(self, event: JobFinished) -> None:
        store = self._scheduler.store
        run = store.occurrences[event.occurrence_id]
        attempts = read_options(run.job_data).max_attempts
        policy = self._app[event.job_name].policy.with_attempts(attempts)
        if event.outcome == "deferred" or policy.max_retries == INT32_MAX:
            with self._scheduler.lock:  # The job may be waiting for a run that is still at work.
                is_idle = self._endless_waits.keys() >= store.unfinished.keys() - {run.id}
            self._endless_waits[run.id] += is_idle
            if self._endless_waits[run.id] == MOST_ENDLESS_WAITS:
                self._scheduler.cancel(run)
                why = f"Cancelling after {MOST_ENDLESS_WAITS} skipped waits, since this"
                self._warn(event.job_name, why)

    def _stop_if_endless_chain(self, run: Occurrence) -> None:
        """A fan-out is wide, but no job in it comes round again."""
        name = run.job_name.lower()
        rounds = self._rounds[run.id] = self._rounds.get(run.dispatched_by, Counter()).copy()
        rounds[name] += 1
        self._late_rounds += rounds[name] > 3
        is_endless = rounds[name] > MOST_ROUNDS or self._late_rounds > MOST_LATE_ROUNDS
        if is_endless and not self._was_cut_short:
            self._endless_job = run.job_name
            self._cancel_all()

    def _warn(self, job_name: str, why: str) -> None:
        text = f"{why} could go on for ever. Use --wait to let it."
        self._view.say(job_name, "warning", text, "yellow")
