"""The goodbye, in an order of events that real processes reach only by chance."""

import asyncio
from unittest.mock import Mock

from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime import presence as presence_module
from milvaion_worker.runtime.presence import Presence
from milvaion_worker.worker import app_of


def test_the_goodbye_keeps_its_gap_from_a_message_confirmed_just_as_the_worker_stops(monkeypatch):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    async def stop_as_the_confirm_arrives():
        confirm, was_sent = asyncio.Future(), asyncio.Event()
        transport = Mock(send=lambda message: was_sent.set() or confirm)
        app = app_of(Worker(WorkerOptions(worker_id="mail-worker")))
        fleet = Mock(capacity=lambda: 1)
        presence = Presence(app, Instance("mail-worker", "mail-worker-1"), transport, fleet)
        beating = asyncio.create_task(presence.keep_beating())
        await was_sent.wait()
        confirm.set_result(True)
        beating.cancel()
        await presence.say_goodbye()

    monkeypatch.setattr(presence_module, "time", Mock(monotonic=lambda: 1024.0))
    monkeypatch.setattr(asyncio, "sleep", pause)

    asyncio.run(stop_as_the_confirm_arrives())

    assert [round(seconds, 3) for seconds in pauses] == [0.3]
