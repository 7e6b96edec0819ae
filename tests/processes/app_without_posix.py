"""A worker in an interpreter that lacks what Windows lacks."""

import asyncio
import os
import signal
import socket
import sys

# It has a Windows build of its own, so the one installed here may keep what it needs.
import psutil  # noqa: F401

MISSING_MODULES = "fcntl grp pty pwd resource termios tty"
MISSING_NAMES = {
    os: "fork register_at_fork setsid killpg getpgid sched_getaffinity uname getuid WNOHANG",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGUSR2 pthread_sigmask setitimer",
    socket: "send_fds recv_fds MSG_DONTWAIT",
}


def not_implemented(*_):
    raise NotImplementedError


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(MISSING_MODULES.split()))
    for module, names in MISSING_NAMES.items():
        for name in names.split():
            vars(module).pop(name, None)
    os.process_cpu_count = os.cpu_count  # As Python 3.13 has it without sched_getaffinity.
    asyncio.SelectorEventLoop.add_signal_handler = not_implemented
    asyncio.SelectorEventLoop.remove_signal_handler = not_implemented

    from milvaion_worker import Worker, WorkerOptions

    worker = Worker(WorkerOptions.from_env())
    worker.add_job("PidJob", lambda ctx: os.getpid())
    worker.run()
