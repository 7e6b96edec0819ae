"""Jobs that ask to run again later."""

from datetime import UTC, datetime

from milvaion_worker import Defer
from tests.support.messages import Status


def test_a_deferred_job_runs_again_on_time_and_spends_no_retry(scheduler, start_worker, tmp_path):
    def app(worker):
        @worker.job("PollJob", max_retries=0)
        def poll(ctx):
            with (tmp_path / "polls").open("a") as polls:
                polls.write(".")
                if polls.tell() < 3:
                    raise Defer(0.3)
            return f"retry {ctx.retry_count}"

        @worker.job("LaterJob")
        def later(ctx):
            raise Defer(datetime.max.replace(tzinfo=UTC))

    worker = start_worker(app, max_parallel_jobs=1, job_heartbeat_interval=0.1)
    waiting = scheduler.dispatch("LaterJob")
    waiting.wait_for_log("Job deferred. Running again in 2147483647s... That is the longest wait.")

    polling = scheduler.dispatch("PollJob", retry_count=2).wait_until_finished()
    waiting.wait_for_job_heartbeats(2)
    waiting.cancel()

    first, second, third = (start.time("startTime") for start in polling.starts)
    assert min(second - first, third - second) >= 0.29
    assert (polling.status, polling.result) == (Status.COMPLETED, "retry 2")
    assert waiting.wait_until_finished().status is Status.CANCELLED
    worker.stop()
    assert len(waiting.starts) == 1
    assert polling.dead_letters == waiting.dead_letters == []
