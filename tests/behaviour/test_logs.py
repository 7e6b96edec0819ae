"""What a job writes to the dashboard."""

import itertools
import logging

import psutil

from milvaion_worker.protocol import limits
from tests.support.messages import Kind, Status


def own_logs(occurrence):
    return [log for log in occurrence.logs if log["category"] == "UserCode"]


def count_dropped(occurrence):
    return sum((log["data"] or {}).get("DroppedEntries", 0) for log in occurrence.logs)


def test_a_line_arrives_while_the_job_is_still_running(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            ctx.log("halfway there")
            gate.wait()

    worker = start_worker(app)

    scheduler.dispatch("ExportJob").wait_for_log("halfway there")

    (entry,) = scheduler.received(Kind.LOG_BATCH)[0]["logs"]
    assert entry["workerId"] == scheduler.registrations[0]["instanceId"]
    worker.wait_for_output("halfway there")


def test_lines_keep_their_level_data_and_error(scheduler, start_worker):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            ctx.debug("one")
            ctx.log("two", data={"rows": 10})
            ctx.warning("three", data=[1, 2])
            ctx.error("four", KeyError("column"))
            logging.getLogger("exports").debug("too fine")
            logging.getLogger("exports").info("%d files", 5)

    start_worker(app)

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()

    assert [(log["message"], log["level"], log["category"]) for log in occurrence.logs] == [
        ("one", "Debug", "UserCode"),
        ("two", "Information", "UserCode"),
        ("three", "Warning", "UserCode"),
        ("four", "Error", "UserCode"),
        ("5 files", "Information", "exports"),
    ]
    assert [log["data"] for log in occurrence.logs[:3]] == [None, {"rows": 10}, {"value": [1, 2]}]
    assert occurrence.logs[3]["exceptionType"] == "KeyError"


def test_lines_travel_in_batches_and_keep_their_order_and_their_job(scheduler, start_worker):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            for number in range(200):
                ctx.log(f"{ctx.data} {number}")

    start_worker(app)

    occurrences = {name: scheduler.dispatch("ExportJob", name) for name in ("left", "right")}

    for name, occurrence in occurrences.items():
        occurrence.wait_until_finished()
        assert occurrence.log_messages == [f"{name} {number}" for number in range(200)]
    assert len(scheduler.received(Kind.LOG_BATCH)) < 100


def test_an_oversized_line_is_cut_and_costs_no_other_line(scheduler, start_worker):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            deep = {}
            for _ in range(100):
                deep = {"inner": deep}
            ctx.log("start" + "x" * 2_000_000 + "end")
            ctx.log("wide", data={"rows": "x" * 2_000_000})
            ctx.log("deep", data=deep)

    start_worker(app)

    long, wide, deep = scheduler.dispatch("ExportJob").wait_until_finished().logs

    assert len(long["message"]) == limits.LOG_MESSAGE_CHARACTERS
    assert (long["message"][:5], long["message"][-3:]) == ("start", "end")
    assert f"{limits.LOG_DATA_BYTES:,}" in wide["data"]["omitted"]
    assert "nested too deeply" in str(deep["data"])


def test_lines_past_the_limit_are_counted(scheduler, start_worker):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            for number in range(limits.LOG_ENTRIES_PER_ATTEMPT + 1234):
                ctx.log(number)

    start_worker(app)

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()

    assert occurrence.status is Status.COMPLETED
    assert len(own_logs(occurrence)) == limits.LOG_ENTRIES_PER_ATTEMPT
    assert count_dropped(occurrence) == 1234


def test_an_endless_flood_leaves_the_worker_small_and_can_be_cancelled(
    scheduler, start_worker, waiter, tmp_path
):
    gigabyte_written = tmp_path / "gigabyte-written"

    def app(worker):
        @worker.job("FloodJob")
        def flood(ctx):
            line = "x" * 20_000
            for number in itertools.count():
                ctx.log(line)
                if number == 50_000:
                    gigabyte_written.touch()

    worker = psutil.Process(start_worker(app).pid)
    memory_before = worker.memory_info().rss
    occurrence = scheduler.dispatch("FloodJob")
    waiter.until(gigabyte_written.exists, "the job to log a gigabyte")

    assert worker.memory_info().rss - memory_before < 100_000_000
    occurrence.cancel()

    assert occurrence.wait_until_finished().status is Status.CANCELLED
    assert len(own_logs(occurrence)) + count_dropped(occurrence) >= 50_000
    assert "dropped" in occurrence.log_messages[-1]
    # Kafka's default limit on a record.
    assert max(len(batch.body) for batch in scheduler.received(Kind.LOG_BATCH)) < 1_000_000
