"""The system's limits on a worker: how many slots fit in them, and which one was hit."""

import errno
import os
from typing import NamedTuple

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App

_HAS_LIMITS = hasattr(os, "fork")
"""Windows has neither `fork` nor resource limits."""

_OWN_DESCRIPTORS = 48
"""For the brokers, Redis, the probes and spare processes. A worker on Kafka has about 40 open."""
_PER_PROCESS = 3
"""The job's socket and stack pipe, and the pipe of the slot's previous process as it exits."""
_PER_IDLE_PROCESS = 2
_PER_LOGGING_PROCESS = 1
"""Wanted but not needed: without a descriptor for the log relay, a job waits for one."""
_PER_EVENT_LOOP = 4
"""The loop's selector, the two ends of its wake-up socket, and one connection of the job's."""
_PER_NEIGHBOUR = 4
_HEADROOM = 256
_SELECTABLE = 512
"""How many sockets `select` takes on Windows."""

IDLE_PROCESSES_PER_SLOT = 2

_RAISE_DESCRIPTORS = "ulimit -n, LimitNOFILE= in systemd, or --ulimit nofile= in Docker"
_PROCESS_LIMIT = "a limit on processes and threads is reached (ulimit -u, or a container's pids)"
_CAUSES = {
    errno.EAGAIN: _PROCESS_LIMIT,
    errno.EMFILE: f"the limit on open files is reached ({_RAISE_DESCRIPTORS})",
    errno.ENFILE: "the machine's limit on open files is reached (fs.file-max)",
    errno.ENOMEM: "there is not enough memory",
}


class DescriptorShortage(NamedTuple):
    slots: int
    """How many slots fit within the limit."""
    text: str


def find_descriptor_shortage(app: App) -> DescriptorShortage | None:
    """Judged by the hard limit. Raises `ConfigurationError` if not even one slot fits."""
    if not (per_slot := _descriptors_per_slot(app)):
        return None
    if not _HAS_LIMITS:
        return _find_socket_shortage(app, per_slot) if "spawn" in app.isolations else None
    import resource

    limit, slots = resource.getrlimit(resource.RLIMIT_NOFILE)[1], app.options.max_parallel_jobs
    own = _count_open_descriptors() + _OWN_DESCRIPTORS
    needed = own + slots * per_slot
    if limit == resource.RLIM_INFINITY or needed <= limit:
        return None
    fitting = max(0, (limit - own) // per_slot)
    text = (
        f"The limit on open files is {limit}, which leaves room for {fitting} of {slots} slot(s). "
        f"Raise it to at least {needed} ({_RAISE_DESCRIPTORS}), or lower max_parallel_jobs."
    )
    if not fitting:
        raise ConfigurationError(text)
    return DescriptorShortage(fitting, text)


def raise_descriptor_limit(app: App) -> None:
    """Raise the worker's soft limit. Jobs keep the limit that the template was forked with."""
    if _HAS_LIMITS:
        per_slot = _descriptors_per_slot(app) + _PER_LOGGING_PROCESS
        for_jobs = app.options.max_parallel_jobs * per_slot
        _raise_soft_limit(_count_open_descriptors() + for_jobs + _HEADROOM)


def raise_descriptor_limit_for(neighbours: int) -> None:
    """In a shared process. The usual soft limit of 1,024 is too few for a thousand connections."""
    if _HAS_LIMITS:
        _raise_soft_limit(_count_open_descriptors() + neighbours * _PER_NEIGHBOUR + _HEADROOM)


def _raise_soft_limit(wanted: int) -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def explain_refusal(error: Exception) -> str:
    """Why the system granted no process, thread or descriptor."""
    if isinstance(error, OSError):
        return _CAUSES.get(error.errno or 0, str(error))
    return f"{error}, so memory is short or {_PROCESS_LIMIT}"


def _find_socket_shortage(app: App, per_slot: int) -> DescriptorShortage | None:
    fitting, slots = (_SELECTABLE - _OWN_DESCRIPTORS) // per_slot, app.options.max_parallel_jobs
    text = (
        f"On Windows a worker can watch {_SELECTABLE} sockets, which leaves room for {fitting} of "
        f"{slots} slots. Lower max_parallel_jobs, and run more instances."
    )
    return DescriptorShortage(fitting, text) if fitting < slots else None


def _descriptors_per_slot(app: App) -> int:
    jobs = app.jobs.values()
    in_threads = any(job.needs_event_loop for job in jobs if job.isolation == "thread")
    in_processes = [job for job in jobs if job.isolation != "thread"]
    reusing_pools = len({job.isolation for job in in_processes if job.jobs_per_process != 1})
    running = _PER_EVENT_LOOP if in_threads else _PER_PROCESS if in_processes else 0
    return running + reusing_pools * IDLE_PROCESSES_PER_SLOT * _PER_IDLE_PROCESS


def _count_open_descriptors() -> int:
    return len(os.listdir("/dev/fd"))
