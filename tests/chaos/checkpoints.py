"""Judges the imports, which save a checkpoint after each row."""

import itertools

ROW_SECONDS = 0.05
_ROWS_THAT_A_KILL_CAN_LOSE = 10


def skipped_rows(case):
    return any(
        run.first_row > max((each.next_row for each in case.runs[:number]), default=0)
        for number, run in enumerate(case.runs)
    )


def repeats_after_lost_checkpoints(case, incidents):
    """For each run that went back further than it may, whether trouble with Redis explains it."""
    for earlier, later in itertools.pairwise(case.runs):
        if earlier.returned or later.began < earlier.last_seen:
            return  # The job ran again, or twice at once, which other findings judge.
        during = [
            i for i in incidents if i.began <= later.began and earlier.began <= i.recovered_at
        ]
        was_killed = any(earlier.worker in incident.killed for incident in during)
        if earlier.next_row - later.first_row > _ROWS_THAT_A_KILL_CAN_LOSE * was_killed:
            yield any(incident.without_redis or incident.is_redis_failover for incident in during)
