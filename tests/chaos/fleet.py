"""The three workers of a chaos run.

The far one suffers any link faults. It is never replaced, so a leak has the whole run to show.
The two near ones are killed and restarted.
"""

import contextlib
import signal
import time

import psutil
import pytest

from tests.chaos.evidence import Sample

FAR = "far"
NEAR = ("near-1", "near-2")
WORKERS = (FAR, *NEAR)
CLAIM_TIMEOUT = 5

# Shorter than the defaults, so that a run of minutes sees each of them expire many times.
_OPTIONS = {
    "max_parallel_jobs": 8,
    "claim_timeout": CLAIM_TIMEOUT,
    "job_heartbeat_interval": 1,
    "wait_heartbeat_interval": 5,
    "shutdown_timeout": 1,
}
_TIME_TO_CLEAN_UP = 10


class Fleet:
    def __init__(self, start_worker, waiter):
        """`start_worker(name, **options)` returns a `RunningWorker` without waiting for it."""
        self.processes_left = []
        self.bad_exits = []
        self.history = []
        """The name and the `RunningWorker` of all that were ever started."""
        self._start_worker = start_worker
        self._waiter = waiter
        self._workers = {}

    def start(self):
        for worker in [self._launch(name) for name in WORKERS]:
            worker.wait_until_ready()

    def replace(self, name, signal_number):
        self._end([name], signal_number)
        self._launch(name).wait_until_ready()

    def stop(self):
        self._end(list(self._workers), signal.SIGTERM)

    def busiest_of(self, names):
        return max(names, key=lambda name: len(self._workers[name].family()))

    def sample(self):
        """`None` if the far worker has died, which `stop` will report."""
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied, ValueError):
            worker = psutil.Process(self._workers[FAR].pid)
            (template,) = worker.children()
            return Sample(
                at=time.monotonic(),
                megabytes=sum(each.memory_info().rss for each in (worker, template)) / 1e6,
                descriptors=worker.num_fds() + template.num_fds(),
            )
        return None

    def _launch(self, name):
        worker = self._workers[name] = self._start_worker(name, **_OPTIONS)
        self.history.append((name, worker))
        return worker

    def _end(self, names, signal_number):
        for name in names:
            if self._workers[name].exit_code is not None:
                self.bad_exits.append(f"{name} ended by itself")
            self._workers[name].send_signal(signal_number)
        for name in names:
            self._see_off(
                name, expected_code=0 if signal_number == signal.SIGTERM else -signal_number
            )

    def _see_off(self, name, expected_code):
        worker = self._workers[name]
        self._waiter.until(lambda: worker.exit_code is not None, f"{name} to exit")
        if worker.exit_code != expected_code:
            self.bad_exits.append(f"{name} exited with {worker.exit_code}")
        with contextlib.suppress(pytest.fail.Exception):
            self._waiter.until(lambda: not worker.family(), "its processes", _TIME_TO_CLEAN_UP)
        self.processes_left += [f"{name} left {process}" for process in worker.family()]
