"""Idempotency keys across instances."""

import pytest

from milvaion_worker import Defer
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.protocol.payload import RunOptions
from tests.support.jobs import hang, refuse, succeed, wait_at
from tests.support.messages import Status

KEYED = dispatch_data([7], RunOptions(idempotency_key="order-7"))


def test_of_many_dispatches_to_two_instances_one_runs(start_two, scheduler, runs):
    def app(worker):
        @worker.job("ChargeJob", backoff=0)
        def charge(ctx):
            attempt = runs.note(ctx)
            if attempt < 3:
                raise ValueError if attempt == 1 else Defer(0)
            return ctx.data

        worker.add_job("SlowJob", hang, execution_timeout=0.05)

    workers = start_two(app)

    sent = [scheduler.dispatch("ChargeJob", jobData=KEYED) for _ in range(20)]

    (original,) = [run for run in sent if run.wait_until_finished().status is Status.COMPLETED]
    for _ in range(2):
        slow = scheduler.dispatch("SlowJob", jobData=KEYED)
        assert slow.wait_until_finished().status is Status.TIMED_OUT
    for worker in workers:
        worker.stop()
    assert (original.result, runs.count(original)) == ("[7]", 3)
    for run in set(sent) - {original}:
        assert (run.status, len(run.statuses), run.dead_letters) == (Status.CANCELLED, 1, [])
        assert runs.count(run) == 0
        assert original.id in run.error
        assert original.id in run.log_messages[0]
    (key,) = scheduler.redis.keys(f"*{scheduler.worker_id}*:idempotency:*")
    assert 86_000 < scheduler.redis.ttl(key) <= 86_400
    assert "order-7" not in key.decode() + workers[0].output + workers[1].output


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_jobs_run_while_redis_is_away_and_it_learns_of_their_endings_later(
    start_worker, scheduler, redis_server, start_proxy, gate
):
    def app(worker):
        worker.add_job("FailJob", lambda ctx: (wait_at(gate)(ctx), refuse(ctx)))
        worker.add_job("MailJob", succeed)

    proxy = start_proxy(redis_server.port)
    worker = start_worker(app, redis_url=redis_server.url(port=proxy.port), max_parallel_jobs=2)
    failing = scheduler.dispatch("FailJob", jobData=KEYED)
    failing.wait_for_log("started")
    proxy.go_down()
    worker.wait_for_output("No connection to Redis")
    gate.open()
    failing.wait_until_finished()
    unchecked = scheduler.dispatch("MailJob", jobData=KEYED)
    assert unchecked.wait_until_finished().result == "done"
    unchecked.wait_for_log("could not be checked")

    proxy.restore()

    def owners():
        keys = scheduler.redis.keys(f"*{scheduler.worker_id}*:idempotency:*")
        return [scheduler.redis.hget(key, "owner") for key in keys]

    scheduler.wait_until(lambda: owners() == [unchecked.id.encode()], "both endings")
    again, duplicate = (scheduler.dispatch(name, jobData=KEYED) for name in ("FailJob", "MailJob"))
    assert again.wait_until_finished().status is Status.FAILED
    assert unchecked.id in duplicate.wait_until_finished().error


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_a_run_that_is_cancelled_while_it_waits_in_the_broker_loses_its_key(
    start_worker, scheduler, broker
):
    def app(worker):
        @worker.job("PollJob")
        def poll(ctx):
            if ctx.data:
                raise Defer(3600)

    start_worker(app, kill_grace=0.1)
    waiting = scheduler.dispatch("PollJob", jobData=KEYED)
    scheduler.wait_until(broker.count_delayed, "the job to leave for the broker")
    waiting.cancel()

    keyed = dispatch_data(None, RunOptions(idempotency_key="order-7"))
    successor = scheduler.dispatch("PollJob", jobData=keyed)

    assert successor.wait_until_finished().status is Status.COMPLETED
