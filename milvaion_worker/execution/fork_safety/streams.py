"""The connections that were open before the fork."""

from milvaion_worker.jobs.registration.app import App


class InheritedStreams:
    """Created once in the template. `own` is the descriptor of its socket to the worker."""

    def __init__(self, app: App, *, own: int) -> None:
        pass

    def disconnect(self) -> None:
        """Called first in each job's process, after the at-fork hooks."""
