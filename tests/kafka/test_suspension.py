"""The transport of an instance that can start no job. The tests stand in for its supervisor."""

import asyncio
import json
import logging
import uuid

import pytest

from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.transports.interface import Stage
from milvaion_worker.transports.kafka import transport as kafka
from milvaion_worker.worker import app_of
from tests.support.kafka_broker import ON_FIRST

pytestmark = pytest.mark.real_kafka


class Instance:
    def __init__(self, scheduler, broker):
        app = app_of(Worker(WorkerOptions(**scheduler.worker_options())))
        self.transport = kafka.KafkaTransport(app, logging.LoggerAdapter(logging.getLogger()))
        self.received = []
        self._scheduler = scheduler
        self._broker = broker

    def dispatch(self):
        body = json.dumps({"id": ON_FIRST, "jobNameInWorker": "MailJob"})
        headers = {"OccurrenceId": str(uuid.uuid4())}
        self._broker.produce(self._broker.jobs, ON_FIRST, body, headers)

    async def until(self, check, what):
        await asyncio.to_thread(self._scheduler.wait_until, check, what)

    async def receive(self, count):
        await self.until(lambda: len(self.received) >= count, f"{count} deliveries")

    async def reads_only(self, *topics):
        def is_so():
            group = self.describe_group()
            read = {at.topic for each in group.members for at in each.assignment.topic_partitions}
            return group.state.name in ("STABLE", "EMPTY") and read == set(topics)

        await self.until(is_so, f"the group to read only {topics}")

    def describe_group(self):
        name = self._broker.group
        return self._broker.admin.describe_consumer_groups([name])[name].result()


@pytest.fixture
def run(scheduler, broker):
    async def serve(scenario):
        instance = Instance(scheduler, broker)
        serving = asyncio.create_task(instance.transport.serve())
        try:
            await instance.until(instance.transport.connection.came_up.is_set, "Kafka")
            instance.transport.start_receiving(instance.received.append, lambda: None)
            await instance.reads_only(broker.jobs, broker.retries, broker.delay)
            await scenario(instance, instance.transport)
        finally:
            await instance.transport.close()
            await serving

    return lambda scenario: asyncio.run(serve(scenario))


def test_a_member_leaves_once_its_running_job_is_committed_and_then_comes_back(run, broker):
    async def scenario(instance, transport):
        instance.dispatch()
        instance.dispatch()
        await instance.receive(2)
        waiting, running = instance.received
        transport.note_stage(running, Stage.RUNNING)

        transport.suspend()
        transport.suspend()
        instance.dispatch()

        await instance.reads_only(broker.jobs)
        assert (len(instance.received), running.is_lost) == (2, False)
        transport.note_stage(running, Stage.REPORTING)
        await running.ack()
        await instance.reads_only()
        assert waiting.is_recalled
        await waiting.hand_back()
        assert broker.commits()[broker.jobs, 0] == (0, "mw1:0:1,1")

        transport.resume()
        transport.resume()

        await instance.receive(4)
        await instance.reads_only(broker.jobs, broker.retries, broker.delay)
        assert len(instance.describe_group().members) == 3
        again, _new = instance.received[2:]
        assert (again.identity.key, again.identity.is_redelivered) == (waiting.identity.key, False)

    run(scenario)


def test_a_brief_suspension_causes_no_rebalance(run):
    async def scenario(instance, transport):
        def members():
            return {member.member_id for member in instance.describe_group().members}

        before = members()
        transport.suspend()
        instance.dispatch()
        await asyncio.sleep(0.5)
        assert instance.received == []

        transport.resume()

        await instance.receive(1)
        await asyncio.sleep(kafka._LEAVE_GROUP_AFTER)  # No event shows that nobody leaves.
        assert (members(), instance.received[0].is_lost) == (before, False)

    run(scenario)


def test_resuming_during_a_drain_does_not_join_again(run):
    async def scenario(instance, transport):
        transport.suspend()
        await instance.reads_only()
        await transport.stop_receiving()
        tasks = asyncio.all_tasks()

        transport.resume()

        assert asyncio.all_tasks() == tasks

    run(scenario)
