import pytest

from milvaion_worker import ConfigurationError, Status
from milvaion_worker.events import JobStarted
from milvaion_worker.testing import LocalScheduler
from tests.support.jobs import fail, hang, succeed
from tests.support.waiting import DEADLINE


@pytest.fixture
def worker(worker):
    worker.add_job("GoodJob", succeed)
    worker.add_job("BadJob", fail, max_retries=2, backoff=3600)
    worker.add_job("HangJob", hang)
    worker.add_job("SlowJob", hang, execution_timeout=0.05)
    return worker


def test_every_ending_is_counted_and_a_dead_job_is_kept(worker):
    with LocalScheduler(worker, skip_waits=True) as scheduler:
        names = ("GoodJob", "BadJob", "SlowJob", "HangJob")
        runs = [scheduler.dispatch(name, {"n": 1}, delay=3600) for name in names]
        runs[-1].cancel()
        ends = [run.wait(DEADLINE).status for run in runs]
        stats, (dead,) = scheduler.stats(), scheduler.dead_jobs()

    assert ends == [Status.COMPLETED, Status.FAILED, Status.TIMED_OUT, Status.CANCELLED]
    assert {stats.completed, stats.failed, stats.timed_out, stats.cancelled, stats.dead} == {1}
    assert (dead.occurrence_id, dead.data, dead.retry_count) == (runs[1].id, {"n": 1}, 2)
    assert [line.message for line in runs[1].logs()].count("ran") == 3


def test_a_run_can_be_cancelled_while_delayed_running_or_waiting_for_a_retry(worker, waiter):
    with LocalScheduler(worker) as scheduler:
        delayed = scheduler.dispatch("GoodJob", delay=3600)
        running, retrying = scheduler.dispatch("HangJob"), scheduler.dispatch("BadJob")
        waiter.until(lambda: running.logs() and len(retrying.logs()) > 1, "both to have begun")
        with pytest.raises(TimeoutError, match="still QUEUED"):
            delayed.wait(0)

        for run in (delayed, running, retrying):
            run.cancel()
            assert run.wait(DEADLINE).status is Status.CANCELLED
        assert scheduler.dispatch("GoodJob", delay=0.01).wait(DEADLINE).result == "done"


def test_closing_interrupts_jobs_and_later_calls_say_so(worker, waiter):
    with LocalScheduler(worker) as scheduler:
        run = scheduler.dispatch("HangJob")
        waiter.until(run.logs, "the job to start")

    with pytest.raises(RuntimeError, match="stopped before the run"):
        run.wait(DEADLINE)
    with pytest.raises(RuntimeError, match="has stopped"):
        scheduler.dispatch("GoodJob")
    with pytest.raises(RuntimeError, match="Create a new"), scheduler:
        pass


def test_the_first_of_two_schedulers_can_close_first(worker):
    with LocalScheduler(worker) as first:
        first.dispatch("GoodJob").wait(DEADLINE)
        with LocalScheduler(worker) as second:
            first.close()
            assert second.dispatch("GoodJob").wait(DEADLINE).result == "done"


def test_a_schedule_is_held_behind_a_slow_run_and_then_fires_once(worker, waiter):
    starts = []
    worker.on(JobStarted)(starts.append)
    worker.schedule("HangJob", every="1s")
    worker.schedule("GoodJob", every="1s")

    def hung():
        return [event.occurrence_id for event in starts if event.job_name == "HangJob"]

    with LocalScheduler(worker) as scheduler:
        waiter.until(lambda: scheduler.stats().completed >= 3, "three seconds to come due")
        (first,) = hung()
        scheduler.get_run(first).cancel()
        ticks = scheduler.stats().completed
        waiter.until(lambda: scheduler.stats().completed >= ticks + 2, "two more seconds")
        waiter.until(lambda: len(hung()) > 1, "the held run")

    assert len(hung()) == 2


def test_an_override_that_replaces_nothing_is_refused(worker):
    with pytest.raises(ConfigurationError, match="succeed"):
        LocalScheduler(worker, {succeed: fail}).stats()
