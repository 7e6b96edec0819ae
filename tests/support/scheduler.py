"""Plays Milvaion: dispatches jobs, cancels them, and keeps all that workers send."""

import collections
import json
import secrets
import time
import uuid

from tests.support.broker import Dispatch
from tests.support.messages import Kind
from tests.support.occurrence import Occurrence
from tests.support.registry import Registry
from tests.support.validation import find_problems

KEY_PREFIX = "Milvaion:JobScheduler:"
_MESSAGES_SHOWN = 25


class Scheduler:
    def __init__(self, broker, redis_server, waiter):
        self.broker = broker
        self.redis_server = redis_server
        self.redis = redis_server.client()
        self.worker_id = f"worker-{secrets.token_hex(3)}"
        self.runs_allowed = collections.Counter()
        self.wait_until = waiter.until
        self.catch_up = broker.catch_up
        self._waiter = waiter
        self._messages = []
        self.redis.flushall()
        waiter.witnesses.append(self._describe)
        broker.open(self._receive, self.worker_id)

    def worker_options(self):
        own = {"worker_id": self.worker_id, "redis_url": self.redis_server.url()}
        return own | self.broker.worker_options()

    def worker_variables(self):
        own = {"MILVAION_WORKER_ID": self.worker_id, "MILVAION_REDIS_URL": self.redis_server.url()}
        return own | self.broker.worker_variables()

    def dispatch(
        self, name, data=None, *, occurrence_id=None, job_id=None, retry_count=0, via=None, **fields
    ):
        """Send a job to the worker that registered `name`, or the name in `via`.

        `fields` adds to the body or overrides it, as `executionTimeoutSeconds=1` or `jobData="{"`.
        """
        occurrence = self.expect(occurrence_id or str(uuid.uuid4()), job_id or str(uuid.uuid4()))
        worker_id, pattern = self._find_route(via or name)
        job = {
            "id": occurrence.job_id,
            "displayName": f"Test of {name}"[:200],
            "jobNameInWorker": name,
            "jobData": None if data is None else json.dumps(data),
            "executeAt": "2026-12-14T09:00:00Z",
            "workerId": worker_id,
            "routingPattern": pattern,
            "version": 1,
            **fields,
        }
        body = json.dumps({key: value for key, value in job.items() if value is not None}).encode()
        self.broker.send(
            Dispatch(body, occurrence.id, occurrence.job_id, name, worker_id, pattern, retry_count)
        )
        return occurrence

    def dispatch_bytes(self, name, body, *, with_occurrence_id=True):
        """Send any body at all to where the jobs called `name` go."""
        occurrence_id = str(uuid.uuid4()) if with_occurrence_id else None
        route = self._find_route(name)
        self.broker.send(Dispatch(body, occurrence_id, str(uuid.uuid4()), name, *route))

    def expect(self, occurrence_id, job_id):
        """Follow an occurrence that the test publishes by itself."""
        self.runs_allowed[occurrence_id] += 1
        return Occurrence(self, occurrence_id, job_id)

    def publish_cancellation(self, payload, key_prefix=KEY_PREFIX):
        """Redis keeps nothing for a late subscriber, so this repeats until a worker has heard."""
        text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        channel = f"{key_prefix}cancellation_channel"
        self.wait_until(lambda: self.redis.publish(channel, text), f"a subscriber to {channel}")

    def count_queued(self, name):
        """Once the workers have stopped, these are the jobs that they did not acknowledge."""
        return self.broker.count_queued(self._find_route(name)[1])

    def wait_until_queued(self, name, count):
        """A broker takes a moment to notice that a worker has gone."""
        self.wait_until(lambda: self.count_queued(name) == count, f"{count} of {name} to be queued")

    def received(self, kind):
        return [message for message in self._messages if message.kind is kind]

    @property
    def heartbeats(self):
        return self.received(Kind.HEARTBEAT)

    @property
    def registrations(self):
        return self.received(Kind.REGISTRATION)

    @property
    def registry(self):
        """What Milvaion would now believe of the worker's instances."""
        return Registry([*self.registrations, *self.heartbeats], time.monotonic())

    def wait_for(self, kind, count=1):
        """Return all messages of a kind, once there are at least `count`."""
        self.wait_until(lambda: len(self.received(kind)) >= count, f"{count} of kind {kind}")
        return self.received(kind)

    def wait_for_heartbeat(self, check=lambda _: True):
        """Return the first heartbeat from now on that passes the check."""
        seen = len(self.heartbeats)
        return self.wait_until(
            lambda: next(filter(check, self.heartbeats[seen:]), None), "a fitting heartbeat"
        )

    def close(self):
        """Fails the test if any message was invalid."""
        try:
            self.catch_up()
        finally:
            patterns = {p for r in self.registrations for p in r["routingPatterns"].values()}
            self.broker.close(patterns)
            self.redis.close()
        if problems := find_problems(self._messages, self.runs_allowed):
            self._waiter.fail("\n".join(["A worker broke the protocol.", *problems[:10]]))

    def _receive(self, message):
        self._messages.append(message)
        self._waiter.notify()

    def _find_route(self, name):
        def find():
            for registration in reversed(self.registrations):
                if pattern := registration["routingPatterns"].get(name):
                    return registration["workerId"], pattern
            return None

        return self.wait_until(find, f"a worker to register {name}")

    def _describe(self):
        counts = collections.Counter(str(message.kind) for message in self._messages)
        # Heartbeats go on while a test hangs, and would crowd out the rest.
        about_jobs = [
            m for m in self._messages if m.kind not in (Kind.HEARTBEAT, Kind.REGISTRATION)
        ]
        lines = map(repr, about_jobs[-_MESSAGES_SHOWN:])
        return "\n".join([f"The scheduler received {dict(counts)}, lately:", *lines])
