"""A real `WorkerHeartbeat` and `Fleet` on the simulator's clock, so that minutes pass at once."""

import asyncio
from unittest.mock import Mock

from milvaion_worker.protocol.outgoing import Instance, Stream
from milvaion_worker.runtime.claims import fleet
from milvaion_worker.runtime.telemetry import worker_heartbeat
from milvaion_worker.worker import app_of
from tests.simulation.clock import Clock, Loop
from tests.support.messages import Kind, Message
from tests.support.registry import Registry

_KINDS = {Stream.HEARTBEAT: Kind.HEARTBEAT, Stream.REGISTRATION: Kind.REGISTRATION}


class VirtualInstance:
    def __init__(self, monkeypatch):
        self.clock = Clock()
        self.messages = []
        """All that the scheduler has received. A test may add those of other instances."""
        self.has_broker = True
        self.logger = Mock()
        self._loop = Loop(self.clock)
        for module in (fleet, worker_heartbeat):
            monkeypatch.setattr(module, "time", Mock(monotonic=self._loop.time))

    def start(self, worker):
        app = app_of(worker)
        self.id = f"{app.options.worker_id}-python"
        self.fleet = fleet.Fleet(app, self.id)
        instance = Instance(app.options.worker_id, self.id)
        heartbeat = worker_heartbeat.WorkerHeartbeat(app, instance, self, self.fleet, self.logger)
        self.count_jobs = heartbeat.count_jobs
        self._task = self._loop.create_task(heartbeat.send_heartbeats())

    def run_for(self, seconds):
        """Return the scheduler's registry as it is then."""
        self.clock.run_until(self.clock.now + seconds)
        assert not self._task.done(), self._task.exception()
        return Registry(self.messages, self.clock.now)

    def send(self, outgoing):
        if self.has_broker:
            kind = _KINDS[outgoing.stream]
            self.messages.append(Message(kind, outgoing.body, received_at=self.clock.now))
        is_confirmed = asyncio.Future()
        is_confirmed.set_result(self.has_broker)
        return is_confirmed

    def close(self):
        self._task.cancel()
        self.clock.run_until(self.clock.now)
