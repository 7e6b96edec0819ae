"""The final heartbeat, in an order of events that real processes reach only by chance."""

import asyncio
from unittest.mock import Mock

import pytest

from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime.telemetry import worker_heartbeat as heartbeat_module
from milvaion_worker.runtime.telemetry.worker_heartbeat import WorkerHeartbeat
from milvaion_worker.worker import app_of


@pytest.mark.parametrize(
    "end",
    [lambda send: send.set_result(True), lambda send: send.set_exception(ValueError("a bug"))],
    ids=["confirmed", "broken"],
)
def test_the_final_heartbeat_keeps_its_gap_from_a_send_that_ends_as_the_worker_stops(
    monkeypatch, end
):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    async def stop_as_the_send_ends():
        last, final, was_sent = asyncio.Future(), asyncio.Future(), asyncio.Event()
        final.set_result(True)
        sends = [last, final]
        transport = Mock(send=lambda message: was_sent.set() or sends.pop(0))
        app = app_of(Worker(WorkerOptions(worker_id="mail-worker")))
        fleet = Mock(capacity=lambda: 1)
        instance = Instance("mail-worker", "mail-worker-1")
        heartbeat = WorkerHeartbeat(app, instance, transport, fleet, Mock())
        beating = asyncio.create_task(heartbeat.send_heartbeats())
        await was_sent.wait()
        end(last)
        beating.cancel()
        await heartbeat.send_final_heartbeat()
        assert sends == []

    monkeypatch.setattr(heartbeat_module, "time", Mock(monotonic=lambda: 1024.0))
    monkeypatch.setattr(asyncio, "sleep", pause)

    asyncio.run(stop_as_the_send_ends())

    assert [round(seconds, 3) for seconds in pauses] == [0.3]
