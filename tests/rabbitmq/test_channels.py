"""The end of one channel leaves its connection and the other channels as they were."""

import asyncio
import gc
import tracemalloc

import pytest
from aio_pika.exceptions import ChannelNotFoundEntity

from milvaion_worker.transports.rabbitmq.connection import connect, open_channel


@pytest.fixture
def on_a_connection(broker):
    async def run(use):
        async with connect(broker.url()) as connection:
            return await use(connection)

    return lambda use: asyncio.run(run(use))


async def be_refused(channel):
    with pytest.raises(ChannelNotFoundEntity):
        await channel.declare_queue("missing", passive=True)


def test_many_channels_can_be_refused_at_once(on_a_connection):
    async def refuse_twice(connection, all_are_open):
        for _ in range(2):
            async with open_channel(connection) as channel:
                await all_are_open.wait()
                await be_refused(channel)

    async def use(connection):
        all_are_open = asyncio.Barrier(200)
        await asyncio.gather(*(refuse_twice(connection, all_are_open) for _ in range(200)))
        return connection.is_open

    assert on_a_connection(use)


def test_deliveries_to_a_channel_that_gave_up_a_call_hold_up_no_other(broker, on_a_connection):
    broker.channel.queue_declare("backlog", durable=True, arguments={"x-expires": 60_000})
    for _ in range(300):
        broker.publish("", "backlog", b"x")

    async def ignore(_message):
        pass

    async def use(connection):
        async with open_channel(connection) as channel:
            queue = await channel.get_queue("backlog")
            await queue.consume(ignore)
            with pytest.raises(TimeoutError):
                await queue.declare(timeout=0.0005)
        async with open_channel(connection) as channel:
            await channel.queue_delete("backlog", timeout=10)

    on_a_connection(use)


def test_a_closed_channel_leaves_no_memory_behind(on_a_connection):
    async def measure_after_refusals(connection, count):
        for _ in range(count):
            async with open_channel(connection) as channel:
                await be_refused(channel)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async def use(connection):
        before = await measure_after_refusals(connection, 10)
        return (await measure_after_refusals(connection, 100) - before) / 100

    tracemalloc.start()
    try:
        assert on_a_connection(use) < 1000
    finally:
        tracemalloc.stop()
