"""The template of forked jobs: a fork of the worker that holds the warmed app.

The worker cannot fork jobs itself. Its libraries run threads, and a job that inherited its broker
socket would keep a dead worker's messages locked.
"""

import gc
import os
import socket
import sys
from dataclasses import replace
from functools import partial

from milvaion_worker.execution import log_relay
from milvaion_worker.execution.fork_safety import (
    helper_processes,
    openmp,
    shared_locks,
    shared_memory,
)
from milvaion_worker.execution.fork_safety.exit_hooks import ExitHooks
from milvaion_worker.execution.fork_safety.streams import InheritedStreams
from milvaion_worker.execution.output import flush_output
from milvaion_worker.execution.posix.job_process import PosixJobProcess
from milvaion_worker.execution.posix.template import Template
from milvaion_worker.execution.posix.template_server import TemplateServer, fork, socket_pair
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running import logging_bridge

_PREWARM_RUNS = 60
"""The interpreter specialises code only after it has run a number of times."""


def start(app: App, log_route: log_relay.Route) -> Template:
    """Call this before the process has any thread, event loop or connection of ours."""
    if any(job.needs_event_loop for job in app.jobs.values()):
        import milvaion_worker.jobs.running.event_loop
    if any(job.concurrency > 1 for job in app.jobs.values()):
        import milvaion_worker.execution.shared.loop  # noqa: F401
    app.clients.preload()
    openmp.release_threads()
    ours, theirs = socket_pair()
    worker_pid = os.getpid()
    flush_output()
    resume_collecting = gc.enable if gc.isenabled() else gc.disable

    def serve() -> None:
        gc.freeze()
        resume_collecting()
        ours.close()
        log_relay.redirect(log_route)
        with logging_bridge.installed(app.options.job_log_level):
            _serve(app, theirs, worker_pid)

    # No collection until the template has frozen the heap, or both would finalize the garbage.
    gc.disable()
    try:
        pid = fork(serve)
    except OSError as error:
        raise RuntimeError(f"The worker cannot fork, because {explain_refusal(error)}.") from None
    finally:
        resume_collecting()
    theirs.close()
    return Template(pid, ours, partial(_poll, pid))


def _serve(app: App, worker: socket.socket, worker_pid: int) -> None:
    _leave_terminal()
    helper_processes.forget_inherited()
    shared_memory.keep_segments()
    shared_locks.unshare()
    exit_hooks = ExitHooks()
    hooks = list(app.hooks)

    # Built once here, so that each fork inherits it ready for use.
    process = PosixJobProcess()
    process.prepare(replace(app, hooks=hooks), prewarm_runs=_PREWARM_RUNS)
    process.set_title("template")
    for job in app.jobs.values():
        job.definition.prepare_decoder()
    streams = InheritedStreams(app, own=worker.fileno())

    def job_main(connection: int, stack_pipe: int) -> None:
        if streams.disconnect():
            hooks.insert(0, streams.explain_failure)
        process.connect(connection, stack_pipe)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # Unlike `random`, NumPy does not reseed itself after a fork.
        process.serve()
        exit_hooks.run_and_exit(was_stopped=process.was_stopped)

    server = TemplateServer(worker, worker_pid, job_main, before_fork=streams.search)
    # A collection in a job would touch, and so copy, every page of the warmed state.
    gc.freeze()
    server.serve()


def _leave_terminal() -> None:
    """Keep the terminal's Ctrl+C and its input away from jobs."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    if nothing:
        os.close(nothing)


def _poll(pid: int) -> int | None:
    try:
        has_ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # The app has reaped the template.
        return 0
    return os.waitstatus_to_exitcode(status) if has_ended else None
