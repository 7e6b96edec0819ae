"""The end of one channel leaves its connection and the other channels as they were."""

import asyncio
import gc
import threading
import tracemalloc
from contextlib import AsyncExitStack

import pytest
from aio_pika import Message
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


def test_many_channels_can_be_refused_at_once(broker, start_proxy):
    proxy = start_proxy(broker.server.port)
    may_answer = threading.Event()
    may_answer.set()
    proxy.edit_answer = lambda data: may_answer.wait() and data

    async def refuse_together(connection):
        async with AsyncExitStack() as stack:
            other, *channels = [
                await stack.enter_async_context(open_channel(connection)) for _ in range(50)
            ]
            may_answer.clear()
            refusals = asyncio.gather(*map(be_refused, channels))
            for _ in channels:  # Each returns once it is written, so the declarations are too.
                await other.default_exchange.publish(Message(b""), "missing", mandatory=False)
            broker.declare()  # Its round trips end after the broker has refused them.
            may_answer.set()
            await refusals

    async def run():
        async with connect(broker.url(port=proxy.port)) as connection:
            for _ in range(2):  # The second round opens the same channel numbers again.
                await refuse_together(connection)

    asyncio.run(run())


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
