"""The template of spawned jobs: a new interpreter, whose forks execute yet another at once.

It holds nothing of the app's. It exists so that a parent is left to kill the jobs and all their
subprocesses if the worker is killed.
"""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack

from milvaion_worker.execution.posix.process_title import ProcessTitle
from milvaion_worker.execution.posix.signals import hold_stop_signals, ignore_stop_signals
from milvaion_worker.execution.posix.template import Template
from milvaion_worker.execution.posix.template_server import TemplateServer, socket_pair
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.execution.spawn.interpreter import JOB_MODULE, command_for


def start() -> Template:
    ours, theirs = socket_pair()
    with theirs, ExitStack() as restore:
        restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, hold_stop_signals())
        try:
            process = subprocess.Popen(
                command_for(__name__, theirs.fileno(), os.getpid()),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            cause = explain_refusal(error)
            raise RuntimeError(f"The worker cannot start a process, because {cause}.") from None
    return Template(process.pid, ours, process.poll)


def main(connection: int, worker_pid: int) -> None:
    ignore_stop_signals()
    ProcessTitle("milvaion-worker: ").set("spawn template")
    with socket.socket(fileno=connection) as worker:
        worker.setblocking(True)
        TemplateServer(worker, worker_pid, _execute_job).serve()


def _execute_job(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    hold_stop_signals()
    command = command_for(JOB_MODULE, *descriptors)
    os.execv(command[0], command)
