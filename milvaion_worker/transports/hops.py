"""How a wait is cut into hops.

A broker keeps messages in order, so it can end waits on time only among messages that all wait
equally long. A long wait is therefore a series of hops, each of one of a few lengths and with a
queue or a partition for each length. Between two hops, the message passes through an instance. That
instance sends a heartbeat, looks for a cancel, and chooses the next hop by the time that is left,
so that an outage delays no due time.
"""

from collections.abc import Iterator
from math import inf

from milvaion_worker.options.worker import WorkerOptions, wait_heartbeat_interval_of
from milvaion_worker.protocol.incoming import JobMessage

HOPS = (1, 2, 4, 9, 19, 40, 100, 215)
"""Seconds. Brokers store messages by these, so later releases must keep them."""

_SHARE_OF_ZOMBIE_TIMEOUT = 0.8
_SHARE_OF_INTERVAL = 0.9
_TIME_BETWEEN_HOPS = 1.0

WITHOUT_DELAYS = "jobs wait in the worker, where 1,000 of them hold up other jobs"


def allowed_hops(message: JobMessage, options: WorkerOptions) -> Iterator[int]:
    """The hops that end in time for the job's next heartbeat, the longest first."""
    # The rest of the interval lets an instance work off hops that end together.
    longest = _SHARE_OF_INTERVAL * _heartbeat_interval(message, options) - _TIME_BETWEEN_HOPS
    return (hop for hop in reversed(HOPS) if hop <= max(longest, HOPS[0]))


def is_due_before_its_heartbeat(message: JobMessage, options: WorkerOptions, now: float) -> bool:
    """Whether a job that a limit holds can skip a heartbeat, which halves the cost of its hops."""
    if message.held_since is None or message.not_before is None:
        return False
    last_beat_at = max(message.held_since, now - next(allowed_hops(message, options)))
    silence = message.not_before - last_beat_at + _TIME_BETWEEN_HOPS
    return silence < _heartbeat_interval(message, options)


def _heartbeat_interval(message: JobMessage, options: WorkerOptions) -> float:
    zombie_timeout = message.job.zombie_timeout or inf
    return min(wait_heartbeat_interval_of(options), _SHARE_OF_ZOMBIE_TIMEOUT * zombie_timeout)
