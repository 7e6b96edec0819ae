"""The least that a worker can do: two confirmed statuses and an ack, with no isolation."""

import asyncio
import json
import os

import aio_pika

from benchmarks.apps.work import work

_PREFETCH = 200


async def main() -> None:
    connection = await aio_pika.connect(os.environ["BENCH_AMQP_URL"])
    publishing, consuming = await connection.channel(), await connection.channel()
    await consuming.set_qos(prefetch_count=_PREFETCH)

    async def report(message: aio_pika.abc.AbstractIncomingMessage, status: int) -> None:
        body = json.dumps({"occurrenceId": message.correlation_id, "status": status}).encode()
        await publishing.default_exchange.publish(
            aio_pika.Message(body, delivery_mode=2), "job_status_updates_queue"
        )

    async def handle(message: aio_pika.abc.AbstractIncomingMessage) -> None:
        running = asyncio.create_task(report(message, 1))
        work(json.loads(json.loads(message.body)["jobData"])["kind"])
        await asyncio.gather(running, report(message, 2))
        await message.ack()

    queue = await consuming.get_queue(os.environ["BENCH_QUEUE"])
    await queue.consume(handle)
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
