import asyncio
import json
import subprocess
import sys
import threading
import uuid

import pytest
from opentelemetry.semconv._incubating.attributes import messaging_attributes as messaging

from tests.contrib import endings
from tests.support import amqp, jobs
from tests.support.messages import Status
from tests.support.waiting import DEADLINE

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def trace_to(exporter):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider.get_tracer("app")


def file_exporter(path):
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    return ConsoleSpanExporter(
        out=path.open("a"), formatter=lambda span: span.to_json(indent=None) + "\n"
    )


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_attempt_is_one_consumer_span(scheduler, start_worker, tmp_path):
    def app(worker):
        from milvaion_worker.contrib.opentelemetry import install

        trace_to(file_exporter(tmp_path / "spans"))
        endings.add_jobs(worker, tmp_path / "deferred")
        install(worker)

    worker = start_worker(app, kill_grace=0.5)
    names = endings.run_all(scheduler)
    worker.stop()

    spans = spans_in(tmp_path / "spans")
    assert {(span["kind"], span["parent_id"]) for span in spans} == {("SpanKind.CONSUMER", None)}
    assert sorted(
        (names[span["attributes"]["messaging.message.id"]], span["attributes"].get("error.type"))
        for span in spans
    ) == [
        ("CancelJob", None),
        ("CrashJob", "failed"),
        ("DeferJob", None),
        ("DeferJob", None),
        ("RaiseJob", "ValueError"),
        ("RaiseJob", "ValueError"),
        ("RefusedJob", "failed"),
        ("RetryAfterJob", None),
        ("StuckJob", "timed_out"),
        ("SucceedJob", None),
        ("TimeoutJob", "timed_out"),
    ]


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_a_trace_goes_on_through_a_crash_its_retry_and_the_handler(
    scheduler, start_worker, tmp_path
):
    def app(worker):
        import os

        from milvaion_worker.contrib.opentelemetry import install

        tracer = trace_to(file_exporter(tmp_path / "spans"))
        install(worker)

        @worker.job("ShipJob", base_retry_delay=0, routing_pattern="ship.*")
        async def ship(ctx):
            if not ctx.retry_count:
                os._exit(1)
            tracer.start_span("pack").end()

    worker = start_worker(app)
    occurrence = scheduler.expect(str(uuid.uuid4()), str(uuid.uuid4()))
    scheduler.broker.publish(
        amqp.JOBS_EXCHANGE,
        "ship.job",
        json.dumps({"id": occurrence.job_id, "jobNameInWorker": "ShipJob"}),
        headers={"OccurrenceId": occurrence.id, "traceparent": f"00-{TRACE}-{PARENT}-01"},
    )
    occurrence.wait_until_finished()
    worker.stop()

    spans = spans_in(tmp_path / "spans")
    by_retry = {span["attributes"].get("milvaion.retry_count"): span for span in spans}
    crashed, completed, pack = by_retry[0], by_retry[1], by_retry[None]
    assert [span["context"]["trace_id"] for span in spans] == [f"0x{TRACE}"] * 3
    assert crashed["parent_id"] == completed["parent_id"] == f"0x{PARENT}"
    assert pack["parent_id"] == completed["context"]["span_id"]
    assert (crashed["name"], crashed["status"]["status_code"]) == ("process ShipJob", "ERROR")
    assert completed["attributes"] == {
        "messaging.system": "milvaion",
        "messaging.system.name": "milvaion",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "ShipJob",
        "messaging.message.id": occurrence.id,
        "milvaion.retry_count": 1,
    }
    if hasattr(messaging, "MESSAGING_SYSTEM_NAME"):  # Older conventions lack some of the names.
        assert completed["attributes"].keys() - {"milvaion.retry_count"} < {
            *map(str, vars(messaging).values())
        }


def test_an_exporter_that_hangs_does_not_hold_a_job(scheduler, start_worker):
    def app(worker):
        from opentelemetry.sdk.trace.export import SpanExporter

        from milvaion_worker.contrib.opentelemetry import install

        class Hanging(SpanExporter):
            def export(self, spans):
                threading.Event().wait()

        trace_to(Hanging())
        install(worker, flush_timeout=0.1)
        worker.add_job("SucceedJob", jobs.succeed)

    start_worker(app)

    assert scheduler.dispatch("SucceedJob").wait_until_finished().status is Status.COMPLETED


TRACED_APP = """
import json
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from milvaion_worker import JobRef, Worker, WorkerOptions
from milvaion_worker.contrib.opentelemetry import install, instrument
from milvaion_worker.testing import LocalScheduler

trace.set_tracer_provider(TracerProvider())
worker = Worker(WorkerOptions(worker_id="shop"))
install(worker)

@worker.job("ShipJob")
def ship(ctx, hops: int):
    span = trace.get_current_span()
    follow_up = ctx.client.dispatch(ship, hops - 1).id if hops else None
    return [span.context.trace_id, span.parent.span_id, baggage.get_baggage("shop"), follow_up]

if __name__ == "__main__":
    context.attach(baggage.set_baggage("shop", "tea"))
    with LocalScheduler(worker) as client:
        instrument(client)
        with trace.get_tracer("web").start_as_current_span("request") as request:
            first = client.dispatch(ship, 1).wait().result
        second = client.get_run(first[-1]).wait().result
    print(json.dumps([request.context.trace_id, request.context.span_id, first, second]))
"""


@pytest.mark.fork_only
def test_the_callers_trace_reaches_the_job_and_its_follow_up(tmp_path):
    (tmp_path / "app.py").write_text(TRACED_APP)

    output = subprocess.check_output([sys.executable, tmp_path / "app.py"], timeout=DEADLINE)

    trace_id, request_id, first, second = json.loads(output)
    assert [(job[0], job[2]) for job in (first, second)] == [(trace_id, "tea")] * 2
    assert len({request_id, first[1], second[1]}) == 3  # Each job's parent is a producer span.


def test_jobs_that_share_a_process_have_their_own_spans_and_wait_for_no_export(
    scheduler, start_worker, tmp_path, gate
):
    def app(worker):
        from milvaion_worker.contrib.opentelemetry import install

        exporter, both = file_exporter(tmp_path / "spans"), asyncio.Barrier(2)
        export = exporter.export
        exporter.export = lambda spans: gate.wait() or export(spans)
        tracer = trace_to(exporter)
        install(worker, flush_timeout=600)

        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx):
            await both.wait()
            with tracer.start_as_current_span(ctx.occurrence_id):
                await both.wait()

    start_worker(app)
    ids = [scheduler.dispatch("CallJob") for _ in range(2)]
    ids = [occurrence.wait_until_finished().id for occurrence in ids]

    gate.open()

    scheduler.wait_until(lambda: (tmp_path / "spans").read_text().count("\n") == 4, "four spans")
    spans = {span["context"]["span_id"]: span for span in spans_in(tmp_path / "spans")}
    inner = [span for span in spans.values() if span["parent_id"]]
    parents = [spans[span["parent_id"]]["attributes"]["messaging.message.id"] for span in inner]
    assert parents == [span["name"] for span in inner]
    assert sorted(parents) == sorted(ids)
