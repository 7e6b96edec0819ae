"""A job belongs to the worker that runs it, whatever happens to the connection that brought it."""

import signal

import pytest

from milvaion_worker import PermanentJobError
from milvaion_worker.runtime.claims import machine
from tests.support.jobs import Gate, fail, hang, succeed, wait_at
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.messages import Status

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])


def endings(occurrence):
    return [status["status"] for status in occurrence.final_statuses]


def wait_until_dropped(scheduler, occurrence, *workers):
    line = f"{occurrence.id}: dropped a redelivery"
    scheduler.wait_until(lambda: any(line in worker.output for worker in workers), line)


def stop_with_nothing_queued(scheduler, *workers):
    scheduler.wait_until_queued("ExportJob", 0)
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    assert {worker.wait_for_exit() for worker in workers} == {0}
    assert scheduler.count_queued("ExportJob") == 0


def test_with_one_instance_a_cut_job_runs_once_even_without_redis(
    scheduler, broker, transport, start_worker, link, runs, gate
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    worker = start_worker(app, redis_url=None, **link.options)
    occurrence = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    occurrence.wait_for_log("started")

    link.go_down(worker)
    if transport == "kafka":
        scheduler.wait_until(lambda: not broker.assignments(), "Kafka to drop the worker")
    link.proxy.restore()
    behind_the_redelivery = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    behind_the_redelivery.wait_for_log("started")
    gate.open()

    occurrence.wait_until_finished()
    behind_the_redelivery.wait_until_finished()
    stop_with_nothing_queued(scheduler, worker)
    assert (runs.count(occurrence), endings(occurrence)) == (1, [Status.COMPLETED])


def test_another_instance_leaves_a_cut_job_alone_while_it_runs_and_until_it_is_reported(
    scheduler, start_worker, link, claims, runs, gate
):
    def app(worker):
        machine._LEASES_TO_REPORT = 1000  # A slow return to the broker must not cost it the claim.
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))
        worker.add_job("MailJob", succeed)

    first = start_worker(app, claim_timeout=2.5, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    link.go_down(first)
    second = start_worker(app, max_parallel_jobs=1)

    claims.wait_until_held_back(occurrence, looks=5)  # Longer than a claim lasts unrenewed.
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    gate.open()
    first.wait_for_output("completed after")
    claims.wait_until_held_back(occurrence, looks=1)
    link.proxy.restore()

    occurrence.wait_until_finished()
    wait_until_dropped(scheduler, occurrence, first, second)
    stop_with_nothing_queued(scheduler, first, second)
    assert (runs.count(occurrence), endings(occurrence)) == (1, [Status.COMPLETED])


@only_rabbitmq
@pytest.mark.parametrize("queue_type", ["quorum"])
def test_jobs_that_end_while_the_broker_is_away_run_once_however_they_end(
    scheduler, start_worker, link, claims, runs, gate
):
    def app(worker):
        @worker.job("ExportJob", base_retry_delay=0)
        def export(ctx):
            runs.note(ctx)
            ctx.log("started")
            gate.wait()
            if ctx.data == "refuse":
                raise PermanentJobError("Not an address.")
            return fail(ctx) if ctx.data == "retry" and not ctx.retry_count else "done"

    first = start_worker(app, **link.options)
    occurrences = [scheduler.dispatch("ExportJob", way) for way in ("complete", "refuse", "retry")]
    for occurrence in occurrences:
        occurrence.wait_for_log("started")
    link.go_down(first)

    gate.open()  # So soon that a workflow's next message could bear the same timestamp.
    first.wait_for_output(" after ", 3)
    second = start_worker(app)
    claims.wait_until_held_back(occurrences[-1])
    link.proxy.restore()

    for occurrence in occurrences:
        occurrence.wait_until_finished()
        wait_until_dropped(scheduler, occurrence, first, second)
    stop_with_nothing_queued(scheduler, first, second)
    assert [runs.count(occurrence) for occurrence in occurrences] == [1, 1, 2]
    assert [endings(occurrence) for occurrence in occurrences] == [
        [Status.COMPLETED],
        [Status.FAILED],
        [Status.COMPLETED],
    ]
    assert [len(occurrence.dead_letters) for occurrence in occurrences] == [0, 1, 0]


@only_rabbitmq
@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_cut_job_that_fails_at_once_starts_only_one_line_of_retries(
    scheduler, start_worker, link, runs, gate, is_noticed
):
    def app(worker):
        @worker.job("ExportJob", base_retry_delay=0)
        def export(ctx):
            runs.note(ctx)
            gate.wait()
            return "done" if ctx.retry_count else fail(ctx)

    worker = start_worker(app, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_until_running()

    link.go_down(worker) if is_noticed else link.proxy.swallow()
    gate.open()
    worker.wait_for_output("failed after")
    link.proxy.restore()
    link.proxy.cut()

    occurrence.wait_until_finished()
    stop_with_nothing_queued(scheduler, worker)
    assert (runs.count(occurrence), endings(occurrence)) == (2, [Status.COMPLETED])


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
def test_a_job_whose_partition_moves_runs_once(scheduler, broker, start_worker, runs, gate):
    def app(worker):
        @worker.job("ExportJob", base_retry_delay=0)
        def export(ctx):
            if ctx.retry_count < ctx.data:
                fail(ctx)
            runs.note(ctx)
            return wait_at(gate)(ctx)

    first = start_worker(app)
    one_on_each_partition = [
        scheduler.dispatch("ExportJob", failures, job_id=job_id)
        for failures in (0, 1)
        for job_id in (ON_FIRST, ON_SECOND)
    ]
    for occurrence in one_on_each_partition:
        occurrence.wait_for_log("started")

    second = start_worker(app)
    broker.wait_until_shared_by(2)
    gate.open()

    stop_with_nothing_queued(scheduler, first, second)
    for occurrence in one_on_each_partition:
        assert (runs.count(occurrence), endings(occurrence)) == (1, [Status.COMPLETED])


def test_an_instance_that_reaches_only_redis_holds_no_job_hostage(
    scheduler, start_worker, link, runs, gate
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    first = start_worker(app, claim_timeout=0.5, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    link.go_down(first)
    gate.open()

    start_worker(app)

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    assert runs.count(occurrence) == 2


@only_rabbitmq
def test_an_earlier_owner_does_not_undo_the_success_of_a_later_one(
    scheduler, redis_server, start_worker, start_proxy, link, claims, runs, gate
):
    """It was cut off from both servers, and Redis is back before it knows that the job is gone."""

    def app(worker):
        @worker.job("ExportJob", max_retries=0)
        def export(ctx):
            if runs.note(ctx) == 1:
                wait_at(gate)(ctx)
                fail(ctx)

    to_redis = start_proxy(redis_server.port)
    redis_url = redis_server.url(port=to_redis.port)
    first = start_worker(app, claim_timeout=1, redis_url=redis_url, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    claims.wait_for(occurrence)
    to_redis.go_down()
    link.proxy.cut_unnoticed()
    start_worker(app)
    claims.wait_for(occurrence, owner="done")

    to_redis.restore()
    first.wait_for_output("Connected to Redis")
    gate.open()
    first.wait_for_output("failed after")
    link.proxy.restore()
    link.proxy.cut()
    first.wait_for_output("Connected to RabbitMQ")
    first.stop()

    assert endings(occurrence) == [Status.COMPLETED]
    assert occurrence.dead_letters == []


def test_a_later_owner_does_not_undo_the_success_of_an_earlier_one(
    scheduler, redis_server, start_worker, start_proxy, link, claims, runs, gate, tmp_path
):
    second_gate = Gate(tmp_path / "second gate")

    def app(worker):
        @worker.job("ExportJob", max_retries=0)
        def export(ctx):
            if runs.note(ctx) == 1:
                return wait_at(gate)(ctx)
            wait_at(second_gate)(ctx)
            return fail(ctx)

    to_redis = start_proxy(redis_server.port)
    redis_url = redis_server.url(port=to_redis.port)
    first = start_worker(app, claim_timeout=1, redis_url=redis_url, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    claims.wait_for(occurrence)
    link.go_down(first)
    to_redis.go_down()
    second = start_worker(app)
    occurrence.wait_for_log("started", 2)

    to_redis.restore()
    first.wait_for_output("Connected to Redis")
    first.send_signal(signal.SIGTERM)  # So that it takes nothing back from the second.
    link.proxy.restore()
    gate.open()
    claims.wait_for(occurrence, owner="done")
    second_gate.open()
    second.wait_for_output("failed after")

    stop_with_nothing_queued(scheduler, second)
    assert (endings(occurrence), occurrence.dead_letters) == ([Status.COMPLETED], [])


@only_rabbitmq
def test_a_cancel_reaches_a_cut_job_and_its_redelivery_does_not_run(
    scheduler, start_worker, link, claims, runs
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(hang))

    first = start_worker(app, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    link.go_down(first)
    second = start_worker(app)
    claims.wait_until_held_back(occurrence)
    link.proxy.restore()

    occurrence.cancel()

    wait_until_dropped(scheduler, occurrence, first, second)
    stop_with_nothing_queued(scheduler, first, second)
    assert (runs.count(occurrence), endings(occurrence)) == (1, [Status.CANCELLED])


@only_rabbitmq
def test_a_short_job_whose_ack_was_lost_does_not_run_again_elsewhere(
    scheduler, start_worker, link, runs
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(succeed))

    first = start_worker(app, **link.options)
    link.proxy.swallow_from(b"\0\0\0\r\0<\0P")  # A frame of 13 bytes with basic.ack.
    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()
    scheduler.wait_until(lambda: link.proxy.swallowed, "the ack")

    link.go_down(first)
    second = start_worker(app)

    wait_until_dropped(scheduler, occurrence, second)
    stop_with_nothing_queued(scheduler, first, second)
    assert (runs.count(occurrence), endings(occurrence)) == (1, [Status.COMPLETED])
