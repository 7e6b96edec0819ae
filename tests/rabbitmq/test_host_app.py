"""An app may use aio-pika, or aiormq beneath it, for connections of its own."""

import struct

import aio_pika
import pamqp.commands

from milvaion_worker import events
from tests.support.jobs import succeed
from tests.support.messages import Status


def test_the_apps_own_connections_and_loggers_behave_as_without_the_worker(
    scheduler, broker, start_worker
):
    url = broker.url()

    def refuses(call):
        try:
            call()
        except (ValueError, OverflowError):
            return True
        return False

    def app(worker):
        worker.add_job("MailJob", succeed)

        @worker.on(events.WorkerStarted)
        async def use_aio_pika(_event):
            properties = pamqp.commands.Basic.Properties()
            odd_time = (properties.flags["timestamp"], struct.pack(">Q", 2**62))
            print("odd time refused:", refuses(lambda: properties.unmarshal(*odd_time)))
            print("odd name refused:", refuses(lambda: pamqp.commands.Queue.Declare(queue="ü")))
            async with await aio_pika.connect(url) as connection:
                await connection.channel()
            print("the app is done", flush=True)

    worker = start_worker(app, env={"MILVAION_LOG_LEVEL": "debug"})
    occurrence = scheduler.dispatch("MailJob", "private-4f1c")
    assert occurrence.wait_until_finished().status is Status.COMPLETED
    worker.wait_for_output("the app is done")
    worker.stop()

    assert "odd time refused: True\nodd name refused: True" in worker.output
    assert worker.output.count("aiormq.connection: Connecting to") == 1
    assert worker.output.count("aio_pika.connection: Creating AMQP channel") == 1
    assert "Exchange declared" not in worker.output
    assert "Basic." not in worker.output
    assert "private-4f1c" not in worker.output
