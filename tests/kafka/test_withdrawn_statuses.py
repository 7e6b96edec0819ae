import asyncio
import logging
import threading

import pytest

from milvaion_worker.transports.kafka.producer import Producer, Record
from tests.support.waiting import DEADLINE


@pytest.mark.real_kafka
def test_withdrawing_a_status_does_not_write_another_record_twice(
    scheduler, broker, kafka_proxy, waiter
):
    answers_pass = threading.Event()

    def hold(answer):
        answers_pass.wait(DEADLINE)
        return answer

    async def produce():
        logger = logging.LoggerAdapter(logging.getLogger("test"))
        options = broker.options(port=kafka_proxy.port)
        producer = Producer(options, logger, lambda _: None, lambda: None)
        await producer.send(Record(broker.jobs, "key", b"first"))
        kafka_proxy.edit_answer = hold
        in_flight = producer.send(Record(broker.jobs, "key", b"in flight"))
        waiter.until(lambda: len(broker.read_jobs()) == 2, "the broker to store the record")
        withdrawn = asyncio.get_running_loop().create_future()
        withdrawn.cancel()
        producer.purge_if_cancelled(withdrawn)
        answers_pass.set()
        await in_flight
        await producer.close()

    asyncio.run(asyncio.wait_for(produce(), DEADLINE))

    assert [record.value() for record in broker.read_jobs()] == [b"first", b"in flight"]
