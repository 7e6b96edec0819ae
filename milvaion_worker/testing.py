"""Test jobs with plain pytest and no infrastructure."""

from milvaion_worker.scheduling.local import LocalScheduler
from milvaion_worker.scheduling.one_attempt import AttemptResult, run_job

__all__ = ["AttemptResult", "LocalScheduler", "run_job"]
