"""Jobs that fail: retries, dead letters and `RetryAfter`."""

from datetime import datetime, timedelta, timezone

from milvaion_worker import PermanentJobError, RetryAfter
from tests.support.jobs import fail, refuse, succeed
from tests.support.messages import Status


def counts(message):
    return int(message.headers["x-retry-count"]), int(message.headers["MaxRetries"])


def test_a_failing_job_is_retried_with_backoff_and_then_dead_lettered(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", fail, max_retries=2, base_retry_delay=0.2)
    )

    occurrence = scheduler.dispatch("MailJob", {"to": "ada"}).wait_until_finished()
    letter = occurrence.wait_for_dead_letter()
    worker.stop()

    first, second, third = (start.time("startTime") for start in occurrence.starts)
    assert second - first >= 0.2
    assert third - second >= 0.4
    assert [counts(retry) for retry in occurrence.retries] == [(1, 2), (2, 2)]
    # Each Failed raises an alert and counts toward disabling the job.
    assert [status["status"] for status in occurrence.final_statuses] == [Status.FAILED]
    assert occurrence.error.startswith(
        "Max retries (2) exceeded. Original exception: ValueError: no such mailbox\n"
    )
    assert "Traceback" in occurrence.error
    assert occurrence.dead_letters == [letter]
    assert counts(letter) == (2, 2)
    assert letter["id"] == occurrence.job_id
    assert letter["jobData"] == '{"to": "ada"}'
    assert letter["exception"] == occurrence.error
    assert scheduler.count_queued("MailJob") == 0

    *retrying, giving_up = (log for log in occurrence.logs if log["category"] == "Retry")
    assert [log["message"] for log in retrying] == [
        "Job failed (attempt 1/2). Retrying in 0.2s...",
        "Job failed (attempt 2/2). Retrying in 0.4s...",
    ]
    assert giving_up["data"] == {"TotalRetries": 2, "FinalStatus": "MovedToDLQ"}
    assert occurrence.log_messages.count("Job execution failed: ValueError: no such mailbox") == 3


def test_a_retry_that_succeeds_leaves_no_failure_behind(scheduler, start_worker):
    def app(worker):
        @worker.job("MailJob", base_retry_delay=0)
        def mail(ctx):
            return ctx.data if ctx.retry_count == 2 else fail(ctx)

    worker = start_worker(app)

    occurrence = scheduler.dispatch("MailJob", "sent").wait_until_finished()
    worker.stop()

    (final,) = occurrence.final_statuses
    assert (occurrence.status, occurrence.result) == (Status.COMPLETED, "sent")
    assert final["startTime"] == occurrence.starts[2]["startTime"]
    assert occurrence.dead_letters == []


def test_a_retry_wait_does_not_hold_up_other_jobs(scheduler, start_worker):
    def app(worker):
        @worker.job("MailJob", base_retry_delay=600)
        def mail(ctx):
            return succeed(ctx) if ctx.data else fail(ctx)

    start_worker(app, max_parallel_jobs=1)
    for _ in range(5):
        scheduler.dispatch("MailJob", False).wait_for_log("Retrying in 600s")

    assert scheduler.dispatch("MailJob", True).wait_until_finished().status is Status.COMPLETED


def test_a_permanent_failure_is_dead_lettered_without_a_retry(scheduler, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", refuse, base_retry_delay=0))

    occurrence = scheduler.dispatch("MailJob", retry_count=1).wait_until_finished()
    worker.stop()

    (letter,) = occurrence.dead_letters
    assert occurrence.status is Status.FAILED
    assert "Not an address." in occurrence.error[:150]  # All that an alert shows.
    assert letter["exception"] == f"[PERMANENT FAILURE] {occurrence.error}"
    assert counts(letter) == (1, 2)
    assert occurrence.retries == []
    assert occurrence.wait_for_log("Permanent failure")["data"]["FailureType"] == "Permanent"
    assert scheduler.count_queued("MailJob") == 0


def test_an_unknown_name_or_data_that_is_not_json_fails_permanently(scheduler, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed, base_retry_delay=0))

    unknown = scheduler.dispatch("FaxJob", via="MailJob").wait_until_finished()
    garbled = scheduler.dispatch("MailJob", jobData='{"key": "s3cret-value').wait_until_finished()
    worker.stop()

    assert unknown.error.startswith("No IJob implementation registered for type: FaxJob")
    assert "not valid JSON" in garbled.error
    assert "s3cret-value" not in garbled.error + worker.output
    for occurrence in (unknown, garbled):
        (letter,) = occurrence.dead_letters
        assert occurrence.status is Status.FAILED
        assert counts(letter) == (0, 1)
        assert letter["jobData"] is None
        assert "ran" not in occurrence.log_messages
        assert occurrence.retries == []


def test_a_dead_letter_is_cut_to_what_the_scheduler_can_store(scheduler, start_worker):
    def app(worker):
        @worker.job("MailJob")
        def mail(ctx):
            raise PermanentJobError("📨" * 5000 + " the end")

    start_worker(app)

    long = scheduler.dispatch("MailJob", displayName="x" + "📨" * 300).wait_for_dead_letter()
    bare = scheduler.dispatch("MailJob", displayName=None, jobData="").wait_for_dead_letter()

    assert long["displayName"] == "x" + "📨" * 99
    assert long["exception"].endswith(" the end")
    assert (bare["displayName"], bare["jobData"]) == ("MailJob", None)


def test_retry_after_leaves_the_rerun_to_the_scheduler(scheduler, start_worker):
    def app(worker):
        @worker.job("StepJob", base_retry_delay=0)
        def step(ctx):
            when = datetime(2999, 1, 1, 3, tzinfo=timezone(timedelta(hours=3)))
            raise RetryAfter(when, "quota used up")

    worker = start_worker(app)

    occurrence = scheduler.dispatch("StepJob").wait_until_finished()
    worker.stop()

    assert occurrence.status is Status.FAILED
    assert occurrence.final_statuses[0]["retryAfter"] == "2999-01-01T00:00:00.000Z"
    assert occurrence.error == "[RETRY AFTER 2999-01-01T00:00:00.000Z] quota used up"
    assert occurrence.wait_for_log("Job asked to be retried at")["category"] == "Retry"
    assert occurrence.retries == occurrence.dead_letters == []
    assert scheduler.count_queued("StepJob") == 0


def test_an_occurrence_id_that_has_ended_can_run_again(scheduler, start_worker):
    """Workflows rerun a step under the same id, with retry count 0."""

    def app(worker):
        @worker.job("StepJob")
        def step(ctx):
            if ctx.data == "later":
                raise RetryAfter(timedelta(seconds=1))
            return refuse(ctx) if ctx.data == "refuse" else succeed(ctx)

    start_worker(app)

    occurrence = scheduler.dispatch("StepJob", "refuse").wait_until_finished()
    for runs, data in enumerate(["later", "succeed"], start=2):
        scheduler.dispatch("StepJob", data, occurrence_id=occurrence.id).wait_until_finished(runs)

    endings = [status["status"] for status in occurrence.final_statuses]
    assert endings == [Status.FAILED, Status.FAILED, Status.COMPLETED]
