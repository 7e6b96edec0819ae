"""Real workers, none of them forked from pytest, whose threads it would inherit."""

import os
import re
import signal
import sys
from pathlib import Path

import cloudpickle

from tests.support import kafka_server, rabbitmq_server, redis_server, wine
from tests.support.processes import execute

PROJECT = Path(__file__).parents[2]
PYTHON = wine.python() if wine.DIRECTORY else [sys.executable]
STOP_SIGNAL = signal.SIGINT if wine.DIRECTORY else signal.SIGTERM
"""Windows has no SIGTERM to send, and Wine turns SIGINT into Ctrl+C."""
READY = "is ready"

EXECUTE = wine.Execution if wine.DIRECTORY else execute
_NEVER_IN_OUTPUT = (
    kafka_server.PASSWORD,
    rabbitmq_server.PASSWORD,
    redis_server.PASSWORD,
    "exception was never retrieved",
    "was never awaited",
    "Task was destroyed but it is pending",
)


def worker_environment():
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MILVAION_", "KAFKA_", "PYTHONUNBUFFERED"))
    }
    return inherited | (wine.variables(PROJECT) if wine.DIRECTORY else {"PYTHONPATH": str(PROJECT)})


class RunningWorker:
    def __init__(self, process, scheduler, waiter):
        self.pid = process.pid
        self.send_signal = process.send_signal
        self.family = process.family
        self._process = process
        self._scheduler = scheduler
        self._waiter = waiter

    @property
    def output(self):
        """Standard output and standard error, together."""
        return self._process.output

    @property
    def instance_id(self):
        return re.search(rf"([\w.-]+) {READY}", self.output)[1]

    @property
    def exit_code(self):
        return self._process.exit_code

    def wait_for_output(self, text, count=1):
        __tracebackhide__ = True
        what = f"{text!r} to appear {count} time(s) in the worker's output"
        self._waiter.until(
            lambda: self.output.count(text) >= count or self.exit_code is not None, what
        )
        if self.output.count(text) < count:
            self._waiter.fail(f"The worker exited with {self.exit_code}. Expected {what}.")

    def wait_until_ready(self):
        __tracebackhide__ = True
        self.wait_for_output(READY)

    def wait_for_exit(self):
        """Return the exit code, once the scheduler has all that the worker sent."""
        __tracebackhide__ = True
        self._waiter.until(lambda: self.exit_code is not None, "the worker to exit")
        self._scheduler.catch_up()
        return self.exit_code

    def stop(self):
        """Stop it in good order. Whatever it has not sent by then, it never will."""
        self.send_signal(STOP_SIGNAL)
        if code := self.wait_for_exit():
            self._waiter.fail(f"The worker exited with {code} on {STOP_SIGNAL.name}.")


class Workers:
    """Starts the workers of one test, and ends them after it."""

    def __init__(self, sandbox, scheduler, waiter, fork_server=None, isolation="fork"):
        self._isolation = isolation
        self._sandbox = sandbox
        self._fork_server = fork_server
        self._scheduler = scheduler
        self._waiter = waiter
        self._processes = []
        waiter.witnesses.append(self._describe)

    def start_app(self, app, *, wait=True, env=None, launcher=(), **options):
        """Run a worker with these `WorkerOptions`, after `app(worker)` has added its jobs."""
        usual = {"max_parallel_jobs": 4, "isolation": self._isolation}
        options = usual | self._scheduler.worker_options() | options
        # The worker then need not import the test's module, nor pytest with it.
        cloudpickle.register_pickle_by_value(sys.modules[app.__module__])
        pickled = self._sandbox.new_directory("app") / "app.pickle"
        pickled.write_bytes(cloudpickle.dumps((app, options)))
        script = [Path(__file__).with_name("run_app.py"), pickled]
        # A launcher and some variables act only on an interpreter that has yet to start.
        if self._fork_server and not (env or launcher):
            return self._start(script, {}, wait, self._fork_server.start)
        return self._start([*launcher, *PYTHON, "-P", *script], env or {}, wait)

    def start_script(self, *arguments, wait=True, env=None, launcher=()):
        """Run `python ARGUMENTS`, with variables that point at the test's servers."""
        variables = self._scheduler.worker_variables() | (env or {})
        return self._start([*launcher, *PYTHON, *arguments], variables, wait)

    def close(self):
        for process in self._processes:
            process.destroy()
        # Pytest shows this if the test has failed.
        print(self._describe())
        for process in self._processes:
            for text in _NEVER_IN_OUTPUT:
                if text in process.output:
                    self._waiter.fail(f"A worker's output contains {text!r}.")

    def _start(self, command, variables, wait, start=EXECUTE):
        process = self._sandbox.spawn(
            command,
            cwd=self._sandbox.new_directory("worker"),
            env=worker_environment() | variables,
            start=start,
        )
        self._processes.append(process)
        worker = RunningWorker(process, self._scheduler, self._waiter)
        if wait:
            worker.wait_until_ready()
        return worker

    def _describe(self):
        return "\n\n".join(
            f"Worker {process.pid} wrote:\n{process.last_lines()}" for process in self._processes
        )
