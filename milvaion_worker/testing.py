"""Test jobs with plain pytest and no infrastructure."""

from milvaion_worker.local_scheduler.run_job import AttemptResult, run_job
from milvaion_worker.local_scheduler.scheduler import LocalScheduler

__all__ = ["AttemptResult", "LocalScheduler", "run_job"]
