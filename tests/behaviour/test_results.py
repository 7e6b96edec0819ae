"""Jobs that return."""

import dataclasses
import datetime
import enum
import json

from milvaion_worker.protocol import limits
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status


def test_a_job_goes_from_running_to_completed_and_leaves_the_queue(scheduler, start_worker, gate):
    worker = start_worker(lambda worker: worker.add_job("ReportJob", wait_at(gate)))
    occurrence = scheduler.dispatch("ReportJob")
    occurrence.wait_until_running()

    gate.open()
    occurrence.wait_until_finished()
    worker.stop()

    running, final = occurrence.statuses
    assert (running["status"], final["status"]) == (Status.RUNNING, Status.COMPLETED)
    assert final["jobId"] == occurrence.job_id
    assert final["workerId"] == scheduler.worker_id
    assert final["instanceId"] == scheduler.registrations[0]["instanceId"]
    # The scheduler skips a Running that the final status follows closely.
    assert final["startTime"] == running["startTime"]
    assert abs(1000 * (final.time("endTime") - final.time("startTime")) - final["durationMs"]) < 3
    assert occurrence.retries == occurrence.dead_letters == []
    assert scheduler.count_queued("ReportJob") == 0


def test_a_result_is_the_text_itself_or_json_encoded_once(scheduler, start_worker):
    def app(worker):
        class Colour(enum.Enum):
            RED = "red"

        @dataclasses.dataclass
        class Report:
            day: datetime.date
            colour: Colour

        async def echo_later(ctx):
            return ctx.data

        worker.add_job("EchoJob", lambda ctx: ctx.data)
        worker.add_job("AsyncJob", echo_later)
        worker.add_job("ReportJob", lambda ctx: Report(datetime.date(2026, 12, 14), Colour.RED))

    def result_of(name, data=None):
        occurrence = scheduler.dispatch(name, data).wait_until_finished()
        assert occurrence.status is Status.COMPLETED
        return occurrence.result

    start_worker(app)

    assert result_of("EchoJob", 'Grüße "📨"') == 'Grüße "📨"'
    assert result_of("EchoJob", None) == "Job EchoJob completed successfully"
    for value in ({"sent": {"to": ["ada"]}}, [], 0, False):
        assert result_of("EchoJob", value) == json.dumps(value, separators=(",", ":"))
    assert result_of("AsyncJob", "later") == "later"
    assert json.loads(result_of("ReportJob")) == {"day": "2026-12-14", "colour": "red"}


def test_a_handler_is_told_about_its_job(scheduler, start_worker):
    def app(worker):
        @worker.job("ReportJob")
        def report(ctx):
            return [ctx.occurrence_id, ctx.retry_count, ctx.data, ctx.raw_data, ctx.job["novelty"]]

    start_worker(app)

    occurrence = scheduler.dispatch("ReportJob", jobData='{"a":  1}', retry_count=2, novelty=7)

    result = json.loads(occurrence.wait_until_finished().result)
    assert result == [occurrence.id, 2, {"a": 1}, '{"a":  1}', 7]


def test_the_name_in_the_body_picks_the_handler_in_any_case(scheduler, start_worker):
    def app(worker):
        # These two share a routing pattern.
        worker.add_job("SendEmailJob", lambda ctx: "long name")
        worker.add_job("SendEmail", lambda ctx: "short name")

    start_worker(app)

    long = scheduler.dispatch("SENDEMAILJOB", via="SendEmailJob")
    short = scheduler.dispatch("sendemail", via="SendEmailJob")

    assert long.wait_until_finished().result == "long name"
    assert short.wait_until_finished().result == "short name"


def test_a_job_does_not_wait_for_its_execute_at(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("ReportJob", succeed))

    for moment in ("2999-01-01T00:00:00Z", "0001-01-01T00:00:00", "0001-01-01T00:00:00+03:00"):
        occurrence = scheduler.dispatch("ReportJob", executeAt=moment)
        assert occurrence.wait_until_finished().status is Status.COMPLETED


def test_a_large_result_arrives_whole(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("ExportJob", lambda ctx: "x" * ctx.data))

    for size in (500_000, limits.RESULT_BYTES):
        occurrence = scheduler.dispatch("ExportJob", size).wait_until_finished()
        assert occurrence.status is Status.COMPLETED
        assert len(occurrence.result) == size


def test_finished_work_is_not_run_again_when_its_result_cannot_be_sent(scheduler, start_worker):
    def app(worker):
        worker.add_job("HugeJob", lambda ctx: "x" * (limits.RESULT_BYTES + 1), base_retry_delay=0)
        worker.add_job("OddJob", lambda ctx: {"value": object()}, base_retry_delay=0)

    start_worker(app)

    for name, reason in {"HugeJob": "too large", "OddJob": "cannot be encoded"}.items():
        occurrence = scheduler.dispatch(name).wait_until_finished()
        assert occurrence.status is Status.FAILED
        assert reason in occurrence.error
        assert len(occurrence.starts) == 1
        assert occurrence.wait_for_dead_letter()["exception"].startswith("[PERMANENT FAILURE] ")
