"""The topic for waits is optional, and takes only what the retry topic has no room for."""

import pytest

from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status
from tests.support.waits import waiting_app

pytestmark = pytest.mark.real_kafka


def test_waits_that_an_instance_has_no_room_for_move_to_the_delay_topic(
    scheduler, broker, start_worker
):
    first = start_worker(waiting_app(3600, hops=False))
    for _ in range(5):
        scheduler.dispatch("DeferJob")
    first.wait_for_output("runs again in", 5)
    first.stop()
    assert (broker.count_queued(), broker.count_delayed()) == (5, 0)

    def app(worker):
        from milvaion_worker.transports.kafka import dispatcher

        waiting_app(3600, hops=False)(worker)
        dispatcher.MOST_ASLEEP = 2

    start_worker(app)

    scheduler.wait_until(
        lambda: (broker.count_queued(), broker.count_by_hop()) == (5, {215: 3}), "three to move"
    )


def test_a_long_wait_is_written_anew_so_that_it_cannot_outlast_its_topics_retention(
    scheduler, broker, start_worker
):
    def app(worker):
        from milvaion_worker.transports.kafka import dispatcher

        waiting_app(4, hops=False)(worker)
        dispatcher._LONGEST_SLEEP = 0.5

    start_worker(app)

    occurrence = scheduler.dispatch("RetryJob", job_id=ON_FIRST).wait_until_finished()

    assert len(occurrence.retries) > 1
    assert len({retry.headers["x-not-before"] for retry in occurrence.retries}) == 1
    assert occurrence.seconds_between_starts >= 4
    assert (occurrence.result, len(occurrence.final_statuses)) == ("retry 1", 1)
    assert "Redelivery" not in {log["category"] for log in occurrence.logs}


@pytest.mark.one_case
@pytest.mark.parametrize("lack", ["ACLs", "topic", "partitions"])
def test_a_worker_that_cannot_use_the_delay_topic_says_so_and_waits_in_the_retry_topic(
    scheduler, broker, start_worker, lack
):
    def exists():
        return broker.delay in broker.admin.list_topics().topics

    options = broker.options(auto_create_topics=False)
    if lack == "ACLs":
        broker.allow_all_that_a_worker_does()
        broker.stop_allowing("WRITE", f"jobs.{scheduler.worker_id}.delay")
        options = broker.options(**broker.limited_login())
    else:
        broker.delete_topic(broker.delay)
        scheduler.wait_until(lambda: not exists(), "the topic to go")
    if lack == "partitions":
        broker.create_topic(broker.delay, partitions=2)

    worker = start_worker(waiting_app(2), kafka=options)

    assert scheduler.dispatch("RetryJob").wait_until_finished().status is Status.COMPLETED
    (warning,) = (line for line in worker.output.splitlines() if "jobs wait in the worker" in line)
    assert broker.delay in warning
    assert {"ACLs": "lacks Read or Write", "topic": "Create it", "partitions": "Give it 8"}[
        lack
    ] in warning
