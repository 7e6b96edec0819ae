"""Judges the jobs that asked to wait: by a long retry, or by `Defer`."""

import math
from typing import NamedTuple

from tests.chaos import limits
from tests.chaos.fleet import CLAIM_TIMEOUT

MOST_LATENESS = 2
_TIME_TO_ACK = 1
_TIME_TO_HEAR = 1
_LONGEST_START_WITHOUT_BACKLOG = 1


class Wait(NamedTuple):
    """One that ended in a run. Lateness is in seconds."""

    case: object
    lateness: float
    unexplained_lateness: float
    """The part in which there was neither a fault nor a backlog."""


def ran_early(case, incidents):
    return any(
        any(run.began < earlier.due_at for earlier in waited)
        for run, waited in _stray_runs(case, incidents)
    )


def has_wrong_retry_count(case, incidents):
    return any(
        all(run.began >= earlier.due_at for earlier in waited)
        for run, waited in _stray_runs(case, incidents)
    )


def ran_after_its_cancel(case):
    return any(run.began > (case.cancelled_at or math.inf) + _TIME_TO_HEAR for run in case.runs)


def ended_during(run, incident):
    """Whether the incident can have come between the end of the run and its acknowledgement."""
    has_to_reconnect = run.worker in (*incident.without_broker, *incident.without_redis)
    until = incident.recovered_at if has_to_reconnect else incident.ended
    return incident.began - _TIME_TO_ACK <= run.last_seen <= until


def measure_waits(evidence):
    disturbances = sorted([*_outages(evidence.incidents), *_backlogs(evidence.cases)])
    for case in evidence.cases:
        first_starts = {}
        for run in case.runs:
            # If an attempt ran twice, its first wait may have been lost with its worker.
            if dues := [earlier.due_at for earlier in case.runs if _is_next_attempt(run, earlier)]:
                first_starts.setdefault(max(dues), run.began)
        for due_at, began in first_starts.items():
            yield Wait(case, began - due_at, _time_outside(disturbances, due_at, began))


def _stray_runs(case, incidents):
    """Each run that no earlier wait accounts for, with the runs that had asked for those waits."""
    for run in case.runs:
        waited = [each for each in case.runs if each.due_at and each.last_seen < run.began]
        if waited and not any(
            _is_next_attempt(run, earlier) or _repeats_unacknowledged(run, earlier, incidents)
            for earlier in _latest(waited)
        ):
            yield run, waited


def _latest(waited):
    """Leave out the waits that a next attempt has ended. A duplicate has waits of its own."""
    unended = list(waited)
    for run in waited:
        if ended := [earlier for earlier in unended if _is_next_attempt(run, earlier)]:
            unended.remove(ended[0])
    return unended


def _is_next_attempt(run, earlier):
    retry_count = earlier.retry_count + (not earlier.is_deferred)
    return run.began >= (earlier.due_at or math.inf) and run.retry_count == retry_count


def _repeats_unacknowledged(run, earlier, incidents):
    return run.retry_count == earlier.retry_count and any(
        earlier.worker in incident.victims and ended_during(earlier, incident)
        for incident in incidents
    )


def _outages(incidents):
    for incident in incidents:
        until = incident.recovered_at if incident.victims else incident.ended
        if incident.without_redis or incident.is_redis_failover:
            # On a new connection to Redis, a worker holds each message that may be a duplicate
            # for one lease, in which its owner can write the claim again.
            until += CLAIM_TIMEOUT
        yield incident.began, until


def _backlogs(cases):
    """The times in which a new job had to wait too."""
    unlimited = [case for case in cases if case.runs and case.job.name not in limits.OPTIONS]
    delays = [(case.dispatched_at, case.runs[0].began) for case in unlimited]
    return [(start, end) for start, end in delays if end - start > _LONGEST_START_WITHOUT_BACKLOG]


def _time_outside(sorted_intervals, start, end):
    outside = 0
    for since, until in sorted_intervals:
        if since < end and until > start:
            outside += max(0, since - start)
            start = until
    return outside + max(0, end - start)
