"""On the mock cluster, since a real broker cannot be told to lose count."""

import asyncio
import logging

from confluent_kafka import KafkaError

from milvaion_worker import KafkaOptions
from milvaion_worker.transports.kafka.errors import is_fatal
from milvaion_worker.transports.kafka.producer import Producer, Record
from tests.support.kafka_mock import MockCluster
from tests.support.network import HOST
from tests.support.waiting import DEADLINE


def test_a_producer_that_has_failed_for_good_is_replaced_and_loses_no_record(caplog):
    cluster, errors = MockCluster(), []
    cluster.create_topics(None, {"status": 1})

    async def produce():
        logger = logging.LoggerAdapter(logging.getLogger("test"))
        options = KafkaOptions(brokers=f"{HOST}:{cluster.port}")
        producer = Producer(options, logger, errors.append, lambda: None)
        await producer.send(Record("status", "key", b"first"))
        cluster.refuse("Produce", KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER)
        sent = await asyncio.gather(*(producer.send(Record("status", "key", b"")) for _ in "abc"))
        await producer.close()
        return sent

    assert asyncio.run(asyncio.wait_for(produce(), DEADLINE)) == [True] * 3
    assert "Replacing the Kafka producer" in caplog.text
    assert not any(map(is_fatal, errors))
