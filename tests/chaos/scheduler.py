"""The pretend scheduler, made to follow thousands of jobs through restarts of its servers."""

import contextlib
import json
import threading

import redis

from tests.chaos.evidence import Case, Update
from tests.support.messages import Kind, Status
from tests.support.scheduler import KEY_PREFIX, Scheduler


class ChaosScheduler(Scheduler):
    """Files each message under its job as it comes, since searching them all would be too slow."""

    def __init__(self, broker, redis_server, waiter):
        self.cases = {}
        self._to_cancel = []
        self._dispatching = threading.Lock()
        super().__init__(broker, redis_server, waiter)

    def try_to_dispatch(self, job):
        """Says whether it did, which it does not while paused."""
        if not self._dispatching.acquire(blocking=False):
            return False
        try:
            case = self.cases[job.occurrence_id] = Case(job)
            ids = {"occurrence_id": job.occurrence_id, "job_id": job.occurrence_id}
            self.dispatch(job.name, {"seconds": job.seconds}, **ids)
        finally:
            self._dispatching.release()
        if job.ending is Status.CANCELLED:
            self._to_cancel.append(case)
        return True

    def paused(self):
        """A dispatch that a restart leaves unconfirmed would be the scheduler's own loss."""
        return self._dispatching

    def cancel_what_is_due(self):
        """Redis keeps no cancel for a worker that is away, so ask again, as a user would."""
        with contextlib.suppress(redis.ConnectionError):
            for case in self._to_cancel:
                if not case.has_ended:
                    ids = dict.fromkeys(("CorrelationId", "OccurrenceId"), case.job.occurrence_id)
                    self.redis.publish(f"{KEY_PREFIX}cancellation_channel", json.dumps(ids))

    def count_open(self):
        return sum(not case.has_ended for case in self.cases.values())

    def close(self):
        self.broker.close(routing_patterns=())
        self.redis.close()

    def _receive(self, message):
        if message.kind is Kind.STATUS:
            status, start_time = Status(message["status"]), message.get("startTime")
            update = Update(status, message["instanceId"], start_time, message.received_at)
            self.cases[message["occurrenceId"]].updates.append(update)
        elif message.kind is Kind.DEAD_LETTER:
            self.cases[message.headers["OccurrenceId"]].is_dead_lettered = True
        elif message.kind is Kind.REGISTRATION:
            super()._receive(message)
