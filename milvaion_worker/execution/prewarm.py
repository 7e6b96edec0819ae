"""A job that does nothing, run so that a real one finds the SDK's code ready.

Python writes to code and types the first times that it uses them, and after a fork each page that
is written must be copied. The template runs this job so that real ones inherit those writes. An
idle spare runs it so that it has its copies before a job is waiting.
"""

import json
import uuid
from dataclasses import replace
from typing import Any

from milvaion_worker.execution import frames
from milvaion_worker.jobs.registration.app import App, resolve_job
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.invoker import Invoker, RunRequest
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.options import JobOptions

_NAME = "prewarm"


class Prewarm:
    """It runs none of the app's code, not even a hook."""

    def __init__(self, app: App) -> None:
        job = resolve_job(JobDefinition(_NAME, _do_nothing, JobOptions()), app.options, {})
        self._invoker = Invoker(replace(app, jobs={_NAME: job}, hooks=()), alone_in_process=True)
        some_id = str(uuid.uuid4())
        body = json.dumps({"id": some_id, "jobNameInWorker": _NAME, "jobData": '{"n": 1}'})
        self._frame = frames.encode(
            frames.Run(RunRequest(_NAME, some_id, 0, body, {}), is_last=True)
        )

    def run(self) -> None:
        for frame in frames.FrameReader(frames.TO_JOB).feed(self._frame):
            if isinstance(frame, frames.Run):
                log, stop = JobLog(lambda _: None), StopRequest(cooperative=False)
                frames.encode(self._invoker.run(frame.request, log, stop))


def _do_nothing(ctx: JobContext, data: dict[str, Any]) -> None:
    pass
