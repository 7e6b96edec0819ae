"""Metrics of prometheus-client that jobs update, each in a process of its own."""

import os
import sys
from pathlib import Path

from milvaion_worker.execution.fork_safety.references import instance_of, used_by_jobs
from milvaion_worker.jobs.registration.app import App

_REMEDY = (
    "Log the figures with ctx.log(), and count them in a @worker.on(JobLogged) listener, as "
    "docs/prometheus.md shows."
)
_IN_PROCESSES = ("fork", "spawn")
_MOST_NAMES = 5


def find_lost_metrics(app: App) -> str | None:
    if not (client := sys.modules.get("prometheus_client")):
        return None
    metrics = used_by_jobs(app, _IN_PROCESSES, instance_of(client.metrics.MetricWrapperBase))
    if client.values.ValueClass._multiprocess:
        # A spawned job imports the app again, and so writes the files that this import wrote.
        if not metrics and not ("spawn" in app.isolations and _has_written_files()):
            return None
        return (
            "prometheus-client is in multiprocess mode, so each job's process will leave files in "
            "PROMETHEUS_MULTIPROC_DIR, which will fill up and slow every scrape. Unset that "
            f"variable for the worker. {_REMEDY}"
        )
    exporters = (client.push_to_gateway, client.pushadd_to_gateway, client.write_to_textfile)
    if not metrics or used_by_jobs(
        app, _IN_PROCESSES, lambda value: any(value is e for e in exporters)
    ):
        return None
    names = sorted({metric._name for metric in metrics})
    listed = ", ".join(names[:_MOST_NAMES]) + (" and more" if names[_MOST_NAMES:] else "")
    return (
        f"Jobs use the prometheus-client metric(s) {listed}. What a job counts will vanish with "
        f"its process, and no scrape will show it. {_REMEDY}"
    )


def _has_written_files() -> bool:
    directory = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    return bool(directory and any(Path(directory).glob(f"*_{os.getpid()}.db")))
