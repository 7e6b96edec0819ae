"""How often progress reaches the dashboard's log."""

from milvaion_worker.jobs.running.job_log import ProgressMade
from milvaion_worker.runtime.attempt.progress_log import REMOTE_PACE, ProgressLog
from tests.simulation.clock import Clock, Loop


def test_hours_of_progress_take_few_entries_and_the_newest_arrives():
    clock, written, hours = Clock(), [], 10
    loop, log = Loop(clock), ProgressLog(written.append, REMOTE_PACE)
    for second in range(0, hours * 3600 + 1, 5):
        loop.call_later(second, log.put, ProgressMade(second, None, None))

    clock.run_until(hours * 3600 + REMOTE_PACE.longest + 1)

    assert 100 < len(written) < 200
    assert (written[0].done, written[-1].done) == (0, hours * 3600)
    assert not log.flush()
