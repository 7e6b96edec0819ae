"""Brings the records of job processes to the app's log handlers in the worker.

A handler that owns a file, a buffer, a queue or a connection needs a single writer. In a job it
filters and formats as usual, then has the worker's copy do the writing, and waits until that is
done. The wait is the back-pressure, and it leaves nothing for a kill to lose.
"""

from milvaion_worker.execution.log_relay.redirection import before_import, redirect
from milvaion_worker.execution.log_relay.relay import LogRelay
from milvaion_worker.execution.log_relay.route import Route

__all__ = ["LogRelay", "Route", "before_import", "redirect"]
