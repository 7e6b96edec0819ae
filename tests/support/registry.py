"""Milvaion's registry of one worker's instances, replayed from registrations and heartbeats.

It follows server 1.1.1, and takes the worse case where the server's timing varies: the check for
silent instances, which comes every 30 s, here comes as late as it can for a job count and as early
as it can for an alert.
"""

import json
from dataclasses import dataclass

from tests.support.messages import Kind

_HEARTBEAT_DELAY = 0.1
"""An ordinary heartbeat waits for its batch, and a stopping one does not."""
_MISSED_HEARTBEATS = 3
_CHECK_INTERVAL = 30
_RECORD_LIFETIME = 120


@dataclass
class InstanceRecord:
    heard_at: float
    jobs: int = 0
    host: str | None = None
    """Only a registration gives it."""
    is_overdue: bool = False


class Registry:
    def __init__(self, messages, now):
        """The state at `now`, on the clock of the messages' `received_at`."""
        self.registration = None
        """The latest one speaks for all instances. Without one, nothing scheduled is dispatched."""
        self.instances = {}
        self.alerts = []
        """The instance of each "Worker Disconnected"."""
        self.times_deleted = 0
        """How often the worker was deleted for having no instance."""
        self._interval = _RECORD_LIFETIME
        for message in sorted(messages, key=_applied_at):
            if (at := _applied_at(message)) <= now:
                self._check(at)
                self._apply(message, at)
        self._check(now)

    @property
    def running_jobs(self):
        return sum(record.jobs for record in self.instances.values())

    @property
    def dispatches_scheduled_jobs(self):
        return bool(self.registration) and self.running_jobs < self.registration["maxParallelJobs"]

    def _apply(self, message, at):
        instance_id = message["instanceId"]
        if message.kind is Kind.REGISTRATION:
            self.registration = message
            self._interval = json.loads(message["metadata"])["HeartbeatInterval"]
            self.instances[instance_id] = InstanceRecord(at, host=message["hostName"])
        elif message["isStopping"]:
            self._remove(instance_id)
        else:
            known = self.instances.get(instance_id)
            host = known.host if known else None
            self.instances[instance_id] = InstanceRecord(at, message["currentJobs"], host)

    def _check(self, now):
        allowed = _MISSED_HEARTBEATS * self._interval
        for instance_id, record in list(self.instances.items()):
            silence = now - record.heard_at
            if silence > allowed and not record.is_overdue:
                record.is_overdue = True
                self.alerts.append(instance_id)
            if silence > min(allowed + _CHECK_INTERVAL, _RECORD_LIFETIME):
                self._remove(instance_id)

    def _remove(self, instance_id):
        if self.instances.pop(instance_id, None) and not self.instances:
            self.registration = None
            self.times_deleted += 1


def _applied_at(message):
    is_batched = message.kind is Kind.HEARTBEAT and not message["isStopping"]
    return message.received_at + (_HEARTBEAT_DELAY if is_batched else 0)
