"""Ways for a job to get stuck, and to tell the test which processes are its own."""

import ctypes
import os
import signal
import subprocess

import psutil


def hold_the_gil_for_ever():
    """Deadlocks in C. Unlike a sleep, a lock is taken up again after a signal."""
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def block_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def start_subprocesses():
    """Start a child, two orphaned grandchildren, and last a child in a session of its own."""
    child = subprocess.Popen(["sh", "-c", "trap '' TERM INT HUP; exec sleep 600"])
    orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
    own_group = subprocess.check_output(
        "sleep 600 >/dev/null & echo $!", shell=True, process_group=0
    )
    detached = subprocess.Popen(["sleep", "600"], start_new_session=True)
    return [child.pid, int(orphan), int(own_group), detached.pid]


def announce(ctx, others=()):
    ctx.log("running", data={"pids": [os.getpid(), *others]})


def processes_of(occurrence, attempt=1):
    """Wait for `announce`. The job's own process comes first."""
    return list(map(psutil.Process, occurrence.wait_for_log("running", attempt)["data"]["pids"]))


def remaining(processes):
    """Zombies count too."""
    return [process for process in processes if process.is_running()]
