"""Jobs that outlast their timeout."""

from milvaion_worker import JobAborted
from tests.support.jobs import hang, wait_at
from tests.support.messages import Status


def test_a_job_that_outlasts_its_timeout_is_stopped_and_not_retried(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang, base_retry_delay=0), execution_timeout=1
    )

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()
    worker.stop()

    assert occurrence.status is Status.TIMED_OUT
    assert occurrence.error.startswith("Job execution exceeded maximum timeout of 1 seconds (")
    assert occurrence.final_statuses[0]["durationMs"] >= 1000
    assert "stopped by timeout" in occurrence.log_messages
    assert occurrence.retries == occurrence.dead_letters == []
    assert scheduler.count_queued("ExportJob") == 0


def test_the_dashboard_beats_the_job_which_beats_the_worker(scheduler, start_worker, gate):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate), execution_timeout=1),
        execution_timeout=0.1,
    )

    unlimited = scheduler.dispatch("ExportJob", executionTimeoutSeconds=0)
    unlimited.wait_until_running()
    from_dashboard = scheduler.dispatch("ExportJob", executionTimeoutSeconds=2)
    from_job = scheduler.dispatch("ExportJob")

    assert "timeout of 1 seconds" in from_job.wait_until_finished().error
    assert "timeout of 2 seconds" in from_dashboard.wait_until_finished().error
    gate.open()
    assert unlimited.wait_until_finished().status is Status.COMPLETED
    worker.stop()


def test_a_job_told_to_stop_times_out_whatever_it_does_next(scheduler, start_worker):
    def app(worker):
        @worker.job("ExportJob", execution_timeout=1, base_retry_delay=0)
        def export(ctx):
            try:
                hang(ctx)
            except JobAborted:
                if ctx.data == "raise":
                    raise ValueError("cleaning up failed") from None
            return "fine"

    start_worker(app)

    for occurrence in [scheduler.dispatch("ExportJob", then) for then in ("raise", "return")]:
        assert occurrence.wait_until_finished().status is Status.TIMED_OUT
        assert len(occurrence.starts) == 1


def test_retry_on_timeout_spends_the_retries_and_ends_as_timed_out(scheduler, start_worker):
    def app(worker):
        options = {"max_retries": 1, "base_retry_delay": 0, "execution_timeout": 0.2}
        worker.add_job("ExportJob", hang, retry_on_timeout=True, **options)

    worker = start_worker(app)

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()
    worker.stop()

    assert occurrence.status is Status.TIMED_OUT
    assert len(occurrence.starts) == 2
    assert occurrence.dead_letters == []
