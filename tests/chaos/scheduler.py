"""The pretend scheduler, made to follow thousands of jobs through restarts of its servers."""

import contextlib
import json
import threading
import time

import redis

from tests.chaos.evidence import Case, Update
from tests.support.messages import Kind, Status
from tests.support.redis_clusters import order
from tests.support.scheduler import KEY_PREFIX, Scheduler

_CANCELS = f"{KEY_PREFIX}cancellation_channel"
_LEAST_NOTICE = 2
"""Seconds before its due time, after which a cancel could lose the race with a job's start."""


class ChaosScheduler(Scheduler):
    """Files each message under its job as it comes, since searching them all would be too slow."""

    def __init__(self, broker, redis_server, journal, waiter):
        self.cases = {}
        self._journal = journal
        self._journal_position = 0
        self._to_cancel = []
        self._dispatching = threading.Lock()
        super().__init__(broker, redis_server, waiter)

    def try_to_dispatch(self, job):
        """Says whether it did, which it does not while paused."""
        if not self._dispatching.acquire(blocking=False):
            return False
        try:
            case = self.cases[job.occurrence_id] = Case(job, dispatched_at=time.monotonic())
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

    def cancel_running_jobs(self):
        """Redis keeps no cancel for a worker that is away, so ask again, as a user would."""
        with contextlib.suppress(redis.ConnectionError):
            for case in self._open_cases("Cancelled"):
                self._cancel(case)

    def cancel_waiting_jobs(self, listeners):
        """Each only once, so the workers must remember. Call it while no fault is under way."""
        self.read_journal()
        cases = [case for case in self._open_cases("CancelledWaiting") if _is_in_mid_wait(case)]
        if cases and self._count_listeners() >= listeners:
            for case in cases:
                self._cancel(case)
                case.cancelled_at = time.monotonic()

    def read_journal(self):
        """Bring the runs of each case up to date, the earliest first."""
        runs, self._journal_position = self._journal.read(self._journal_position)
        for run in runs:
            case = self.cases[run.occurrence_id]
            others = [other for other in case.runs if other.began != run.began]
            case.runs = sorted([*others, run], key=lambda each: each.began)

    def count_open(self):
        return sum(not case.has_ended for case in self.cases.values())

    def close(self):
        self.broker.close(routing_patterns=())
        self.redis.close()

    def _receive(self, message):
        if message.kind is Kind.STATUS:
            status, start_time = Status(message["status"]), message.get("startTime")
            sent_at = message.time("messageTimestamp") - time.time() + time.monotonic()
            update = Update(status, message["instanceId"], start_time, message.received_at, sent_at)
            self.cases[message["occurrenceId"]].updates.append(update)
        elif message.kind is Kind.DEAD_LETTER:
            self.cases[message.headers["OccurrenceId"]].is_dead_lettered = True
        elif message.kind is Kind.REGISTRATION:
            super()._receive(message)

    def _open_cases(self, name):
        return [
            case
            for case in self._to_cancel
            if case.job.name == name and not (case.has_ended or case.cancelled_at)
        ]

    def _cancel(self, case):
        ids = dict.fromkeys(("CorrelationId", "OccurrenceId"), case.job.occurrence_id)
        self.redis.publish(_CANCELS, json.dumps(ids))

    def _count_listeners(self):
        """Each node of a Redis group counts only its own."""
        nodes = getattr(self.redis_server, "nodes", [self.redis_server])
        return sum(order(node, "PUBSUB", "NUMSUB", _CANCELS)[1] for node in nodes)


def _is_in_mid_wait(case):
    if not (case.runs and (run := case.runs[-1]).due_at):
        return False
    a_third_in = run.last_seen + (run.due_at - run.last_seen) / 3
    return a_third_in <= time.monotonic() <= run.due_at - _LEAST_NOTICE
