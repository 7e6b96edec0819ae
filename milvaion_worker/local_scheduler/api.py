"""What a client can ask of the embedded scheduler, from any thread."""

from dataclasses import replace

from milvaion_worker.client.records import (
    ENDED,
    DeadJob,
    LogLine,
    Stats,
    StoredResult,
    stored_result,
)
from milvaion_worker.errors import NotFoundError
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler, find_job
from milvaion_worker.local_scheduler.run_store import Occurrence
from milvaion_worker.protocol.outcomes import Status


class LocalApi:
    """It takes and returns only plain values, so that a forked job can call it too."""

    def __init__(self, scheduler: EmbeddedScheduler) -> None:
        self._scheduler = scheduler
        self._run_store = scheduler.run_store

    def check_job(self, name: str) -> None:
        find_job(self._scheduler.app, name)

    def dispatch(self, name: str, raw_data: str | None, delay: float) -> str:
        return self._scheduler.dispatch(name, raw_data, delay).id

    def job_name(self, run_id: str) -> str:
        return self._occurrence(run_id).job_name

    def status(self, run_id: str) -> Status:
        return self._occurrence(run_id).status

    def logs(self, run_id: str) -> list[LogLine]:
        return list(self._occurrence(run_id).logs)

    def cancel(self, run_id: str) -> bool:
        occurrence = self._occurrence(run_id)
        if occurrence.status in ENDED:
            return occurrence.status is Status.CANCELLED
        self._scheduler.cancel(occurrence)
        return True

    def outcome(self, run_id: str) -> StoredResult | Status:
        occurrence = self._occurrence(run_id)
        if not occurrence.ended.is_set():
            return occurrence.status
        if occurrence.status not in ENDED:
            cause = self._scheduler.stopped.exception()
            raise RuntimeError(f"The scheduler stopped before the run {run_id} ended.") from cause
        return stored_result(
            occurrence.job_name, occurrence.status, occurrence.result, occurrence.error
        )

    def stats(self) -> Stats:
        return self._run_store.stats()

    def dead_jobs(self, limit: int) -> list[DeadJob]:
        return self._run_store.unresolved()[:limit]

    def dead_job(self, dead_id: str) -> DeadJob:
        if dead := self._run_store.dead_jobs.get(dead_id):
            return dead
        raise NotFoundError(f"There is no dead job {dead_id}. Its id is not that of its run.")

    def run_again(self, dead_id: str) -> str:
        dead = self.dead_job(dead_id)
        return self.dispatch(dead.job_name, self._occurrence(dead.occurrence_id).raw_data, 0)

    def resolve(self, dead_id: str) -> None:
        self._run_store.dead_jobs[dead_id] = replace(self.dead_job(dead_id), resolved=True)

    def _occurrence(self, run_id: str) -> Occurrence:
        if occurrence := self._run_store.occurrences.get(run_id):
            return occurrence
        raise NotFoundError(f"There is no run {run_id}.")
