"""Brings the records of job processes to the app's log handlers in the worker."""

import msgspec


class Route(msgspec.Struct, frozen=True):
    """What a job's process needs in order to reach the relay. It travels as JSON."""


class LogRelay:
    """Created in the worker after the warm-ups, and before the template forks."""

    def __init__(self) -> None:
        self.route = Route()

    def serve(self) -> None:
        """Called once the template has forked, so that it may start threads."""

    def close(self) -> None:
        """Called once all job processes are gone, whether or not `serve` was."""


def redirect(route: Route) -> None:
    """Called once in the template, or in a spawned process after its warm-ups."""
