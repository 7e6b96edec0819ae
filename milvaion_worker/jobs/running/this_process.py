"""What this process is to its worker."""

from dataclasses import dataclass

OWN_THREAD = "milvaion-frames"
"""The name of a thread that the SDK runs in a job's process, whose stack is of no interest."""


@dataclass
class _ThisProcess:
    runs_only_jobs: bool = False
    """It was forked or spawned for jobs, so it may be killed once a job has been reported."""
    is_shared: bool = False
    """Its jobs run side by side on one event loop, so none of them may block."""
    is_importing_app: bool = False
    """It was spawned, and must not start a worker of its own as it imports the app."""
    local_rpc: str | None = None
    """If it was spawned for a job that runs locally: the address of the embedded scheduler."""
    stack_thread: int | None = None
    """The thread that answers `inspect --stacks`, which `threading` does not know of."""


this_process = _ThisProcess()
