"""A worker does not stay deaf when the topic of its jobs is deleted."""

import pytest
from confluent_kafka import TopicCollection

from tests.support.jobs import succeed
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
def test_a_deleted_topic_is_made_anew_and_read_from_its_start(scheduler, broker, start_worker):
    # By default, librdkafka takes a topic for missing only after 30 s.
    kafka = broker.options(client_config={"topic.metadata.propagation.max.ms": 500})
    start_worker(lambda worker: worker.add_job("MailJob", succeed), kafka=kafka)
    for _ in range(3):  # The new log must be shorter, or no consumer could tell it from the old.
        scheduler.dispatch("MailJob", job_id=ON_FIRST).wait_until_finished()
    scheduler.wait_until_queued("MailJob", 0)

    def find_topic_id():
        (described,) = broker.admin.describe_topics(TopicCollection([broker.jobs])).values()
        return None if described.exception() else str(described.result().topic_id)

    deleted = find_topic_id()
    broker.server.delete_topics(broker.admin, [broker.jobs])

    scheduler.wait_until(lambda: find_topic_id() not in (None, deleted), "a new topic")
    occurrence = scheduler.dispatch("MailJob", job_id=ON_FIRST)
    assert occurrence.wait_until_finished().status is Status.COMPLETED
