"""Says what the evidence shows. No clock, broker or process appears here."""

import itertools
import statistics
from typing import NamedTuple

from tests.chaos import checkpoints, limits, waits
from tests.chaos.fleet import CLAIM_TIMEOUT
from tests.support.messages import Status

_TIME_TO_CLAIM = 0.1
_TIME_TO_SEND = 0.1
_LONGEST_CLAIM_UNREPORTED = 5 * CLAIM_TIMEOUT
"""On a busy machine, a broker can take longer than this to restart."""
_STRETCHES = 20
MEGABYTES_ALLOWED = 4
DESCRIPTORS_ALLOWED = 4


class Finding(NamedTuple):
    title: str
    examples: list
    """One `Case` or text for each time that it happened."""
    is_allowed: bool = False

    @property
    def is_failure(self):
        return bool(self.examples) and not self.is_allowed


def judge(evidence):
    def cases_where(check, *arguments):
        return [case for case in evidence.cases if check(case, *arguments)]

    incidents = evidence.incidents
    overlaps = {True: [], False: []}
    for case in evidence.cases:
        for earlier, later in itertools.combinations(case.runs, 2):
            if later.began < earlier.last_seen:
                is_allowed = _began_without_redis(earlier, later, incidents)
                is_allowed |= _follows_a_lost_claim(earlier, later, case.runs, incidents)
                is_allowed |= _follows_a_repeated_defer(earlier, case.runs, incidents)
                overlaps[is_allowed].append(case)
    out_of_order = cases_where(_is_out_of_order)
    left_running = [
        case for case in out_of_order if _is_left_running_as_documented(case, incidents)
    ]
    held_up = [c for c in out_of_order if c not in left_running and _was_held_up(c, incidents)]
    late = [
        wait.case
        for wait in waits.measure_waits(evidence)
        if wait.unexplained_lateness > waits.MOST_LATENESS
    ]
    repeats = {True: [], False: []}
    for case in evidence.cases:
        for is_allowed in checkpoints.repeats_after_lost_checkpoints(case, incidents):
            repeats[is_allowed].append(case)
    return [
        Finding("jobs lost", cases_where(_is_lost)),
        Finding("jobs with the wrong ending", cases_where(_has_wrong_ending)),
        Finding("jobs run again", cases_where(_ran_again), is_allowed=True),
        Finding("overlapping runs, claim lost", overlaps[True], is_allowed=True),
        Finding("overlapping runs, no claim lost", overlaps[False]),
        Finding("left Running, as documented", left_running, is_allowed=True),
        Finding("heartbeats held up on a dead link", held_up, is_allowed=True),
        Finding(
            "statuses out of order", [c for c in out_of_order if c not in left_running + held_up]
        ),
        Finding("waits that ended early", cases_where(waits.ran_early, incidents)),
        Finding("waits that ended late", late),
        Finding(
            "wrong retry counts after a wait", cases_where(waits.has_wrong_retry_count, incidents)
        ),
        Finding("runs after a cancel in a wait", cases_where(waits.ran_after_its_cancel)),
        Finding("concurrency limit exceeded", limits.over_the_concurrency_limit(evidence.cases)),
        Finding("rate exceeded", limits.over_the_rate(evidence.cases)),
        Finding("rows skipped", cases_where(checkpoints.skipped_rows)),
        Finding("rows done twice, Redis in trouble", repeats[True], is_allowed=True),
        Finding("rows done twice, checkpoint lost", repeats[False]),
        Finding("messages left", ["never acknowledged"] * evidence.messages_left),
        Finding("processes left", evidence.processes_left),
        Finding("bad exits of workers", evidence.bad_exits),
        Finding("leaks", list(_find_leaks(evidence.samples, evidence.optional_connections))),
    ]


def memory_growth(samples):
    """The megabytes that the whole run would add at the pace of its median stretch.

    A leak adds some in every stretch. A backlog adds a step, which the allocator then keeps.
    """
    last = len(samples) - 1
    sizes = [samples[last * n // _STRETCHES].megabytes for n in range(_STRETCHES + 1)]
    return _STRETCHES * statistics.median(b - a for a, b in itertools.pairwise(sizes))


def _is_running(update):
    return update.status is Status.RUNNING


def _is_lost(case):
    if all(map(_is_running, case.updates)):
        return True
    if case.status is Status.COMPLETED:
        return not any(run.returned for run in case.runs)
    return case.status is Status.FAILED and not case.is_dead_lettered


def _has_wrong_ending(case):
    is_wrongly_dead_lettered = case.is_dead_lettered and case.job.ending is not Status.FAILED
    return is_wrongly_dead_lettered or (case.has_ended and case.status is not case.job.ending)


def _ran_again(case):
    """A retry or a deferred job is meant to, so it does not count."""
    return any(
        earlier.retry_count == later.retry_count
        and not (earlier.is_deferred and earlier.due_at <= later.began)
        for earlier, later in itertools.combinations(case.runs, 2)
    )


def _began_without_redis(earlier, later, incidents):
    return any(
        {earlier.worker, later.worker}.intersection(incident.without_redis)
        and incident.began <= later.began <= incident.recovered_at
        for incident in incidents
    )


def _follows_a_lost_claim(earlier, later, runs, incidents):
    """A run can publish its retry and then lose its claim before it is marked as done.

    Its message then runs again beside that retry. No claim keeps two messages apart.
    """
    return any(
        first.worker in incident.killed
        or {first.worker, again.worker}.intersection(incident.without_redis)
        or _outlasts_claim_of(first, incident)
        for first, again in itertools.combinations(runs, 2)
        if first.retry_count == again.retry_count < max(earlier.retry_count, later.retry_count)
        and first.began < earlier.began
        for incident in incidents
        if first.began <= incident.recovered_at and incident.began <= again.began
    )


def _follows_a_repeated_defer(earlier, runs, incidents):
    """The same for `Defer`, whose next attempt cannot be told from a second run by its count."""
    return any(
        first.worker in (*incident.killed, *incident.without_redis)
        and waits.ended_during(first, incident)
        for first in runs
        if first.is_deferred and first.began < earlier.began
        for incident in incidents
    )


def _outlasts_claim_of(run, incident):
    unreported_for = incident.recovered_at - max(incident.began, run.last_seen)
    return run.worker in incident.without_broker and unreported_for > _LONGEST_CLAIM_UNREPORTED


def _is_left_running_as_documented(case, incidents):
    """A second run was cut short, or a run had no claim by which to learn of the ending."""
    if case.has_ended or all(map(_is_running, case.updates)):
        return False
    last = max(case.runs, key=lambda run: run.began, default=None)
    is_rerun = any(run.returned and run.last_seen < last.began for run in case.runs)
    return (is_rerun and not last.returned) or any(
        run.worker in incident.without_redis
        and incident.began - _TIME_TO_CLAIM <= run.began <= incident.recovered_at
        for run in case.runs
        for incident in incidents
    )


def _was_held_up(case, incidents):
    """What follows the ending is only heartbeats that went into a dead link before it."""
    ending, *later = itertools.dropwhile(_is_running, case.updates)
    return all(
        _is_running(update)
        and not update.start_time
        and update.sent_at < ending.sent_at
        and any(
            incident.without_broker
            and incident.began - _TIME_TO_SEND <= update.sent_at <= incident.ended <= update.at
            for incident in incidents
        )
        for update in later
    )


def _is_out_of_order(case):
    """Running may follow a final status only as part of another run, which must end too."""
    if any(run.due_at for run in case.runs) and not _ran_again(case):
        # The heartbeats of a wait come from any instance, and there was no other run.
        after_ending = itertools.dropwhile(_is_running, case.updates)
        return any(map(_is_running, after_ending))
    ended_runs = set()
    outlived = set()
    for update in case.updates:
        run = (update.instance, update.start_time)
        if _is_running(update):
            outlived |= {ended for ended in ended_runs if ended[0] == update.instance}
        elif run not in ended_runs:
            ended_runs.add(run)
            outlived.clear()
    return bool(outlived or (ended_runs and not case.has_ended))


def _find_leaks(samples, optional_connections):
    if (growth := memory_growth(samples)) > MEGABYTES_ALLOWED:
        yield f"memory grew steadily, by {growth:.1f} MB"
    growth = samples[-1].descriptors - samples[0].descriptors
    if growth > DESCRIPTORS_ALLOWED + optional_connections:
        yield f"{growth} more descriptors are open at rest"
