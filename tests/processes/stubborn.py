"""Ways for a job to get stuck, and to tell the test which processes are its own."""

import ctypes
import os
import signal
import subprocess
import sys

from tests.support import wine

_FOR_EVER_MS = 600_000
_SLEEP = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
_LEAVE_AN_ORPHAN = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {_SLEEP!r}])"


def hold_the_gil_for_ever():
    """Deadlocks in C. Unlike a sleep on POSIX, a lock is taken up again after a signal."""
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(_FOR_EVER_MS)
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def block_signals():
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def start_subprocesses():
    """Start a child, orphaned grandchildren, and last a child in a session of its own."""
    if sys.platform == "win32":
        own_group = subprocess.CREATE_NEW_PROCESS_GROUP
        return [_start(_SLEEP), _start(_LEAVE_AN_ORPHAN), _start(_SLEEP, creationflags=own_group)]
    child = subprocess.Popen(["sh", "-c", "trap '' TERM INT HUP; exec sleep 600"])
    orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
    own_group = subprocess.check_output(
        "sleep 600 >/dev/null & echo $!", shell=True, process_group=0
    )
    detached = subprocess.Popen(["sleep", "600"], start_new_session=True)
    return [child.pid, int(orphan), int(own_group), detached.pid]


def _start(program, **options):
    python = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, **options)
    return int(python.stdout.readline())


def announce(ctx, others=()):
    ctx.log("running", data={"pids": [os.getpid(), *others]})


def processes_of(occurrence, attempt=1):
    """Wait for `announce`. The job's own process comes first."""
    pids = occurrence.wait_for_log("running", attempt)["data"]["pids"]
    processes = list(map(wine.find_process, pids))
    assert None not in processes
    return processes


def remaining(processes):
    """Zombies count too, except under Wine, where they are no part of what Windows would have."""
    if wine.DIRECTORY:
        return [process for process in processes if not wine.has_ended(process)]
    return [process for process in processes if process.is_running()]
