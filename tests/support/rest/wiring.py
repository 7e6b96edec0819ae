"""Joins the stand-in to the pretend scheduler, so that real workers run what it dispatches.

A race in the server is judged by when a worker sent a status. A busy machine can only make the
rest later, so a worker that keeps its distance always passes.
"""

import collections
import time

from tests.support.messages import Kind
from tests.support.rest.envelopes import only
from tests.support.rest.store import (
    CANCELLED,
    COMPLETED,
    MAX_RETRIES_EXCEEDED,
    RUNNING,
    TIMED_OUT,
    UNHANDLED_EXCEPTION,
    UNKNOWN,
    WORKER_CRASH,
)
from tests.support.rest.workflow_endpoints import make_pass

_TIME_TO_SAVE_A_STATUS = 0.25
_TIME_TO_SAVE_A_CANCEL = 0.45
"""Both on a slow database."""
_IN_MESSAGE = "displayName tags cronExpression timeZoneId priority"


def wire(server, scheduler):
    store, seen, letters = server.store, collections.Counter(), []

    def new_messages(kind):
        messages = scheduler.received(kind)[seen[kind] :]
        seen[kind] += len(messages)
        return messages

    def refresh():
        for registration in new_messages(Kind.REGISTRATION):
            store.workers[registration["workerId"]] = list(registration["routingPatterns"])
        for status in new_messages(Kind.STATUS):
            _apply_status(store, status)
        for line in (line for batch in new_messages(Kind.LOG_BATCH) for line in batch["logs"]):
            logs = store.occurrences[line["occurrenceId"]]["logs"]
            logs.append(line["log"] | {"id": store.new_id()})
        letters.extend(new_messages(Kind.DEAD_LETTER))
        # A letter waits for a status of its run, which comes through another queue.
        while letters and "hasWorkerFrom" in store.occurrences[letters[0].headers["OccurrenceId"]]:
            _apply_dead_letter(store, letters.pop(0))
        make_pass(store)

    def publish(row):
        fields = only(store.jobs[row["jobId"]], _IN_MESSAGE) | only(row, "jobData executeAt")
        scheduler.dispatch(row["jobName"], occurrence_id=row["id"], job_id=row["jobId"], **fields)

    server.refresh = refresh
    store.publish = publish
    store.signal_cancel = lambda row: scheduler.publish_cancellation({"OccurrenceId": row["id"]})


def _apply_status(store, message):
    row, status = store.occurrences[message["occurrenceId"]], message["status"]
    sent_at = message.time("messageTimestamp")
    row.setdefault("hasWorkerFrom", row["workerId"] is None and sent_at + _TIME_TO_SAVE_A_STATUS)
    row["workerId"] = message["workerId"]
    if status == CANCELLED and sent_at < row.get("cancelPublishedAt", 0) + _TIME_TO_SAVE_A_CANCEL:
        store.cancels_counted_twice += 1
        row["exception"] = None
    if status != RUNNING:
        store.end(row["id"], status, result=message["result"], exception=message["exception"])
    elif not COMPLETED <= row["status"] <= TIMED_OUT:
        row["status"] = RUNNING


def _apply_dead_letter(store, letter):
    count, most = int(letter.headers["x-retry-count"]), int(letter.headers["MaxRetries"])
    by_status = WORKER_CRASH if letter["status"] == UNKNOWN else UNHANDLED_EXCEPTION
    row = store.occurrences[letter.headers["OccurrenceId"]]
    arrived_at = time.time() - (time.monotonic() - letter.received_at)
    store.bury(
        row["id"],
        exception=letter["exception"],
        retry_count=count,
        failureType=MAX_RETRIES_EXCEEDED if 0 < count >= most else by_status,
        workerId=row["workerId"] if arrived_at >= row["hasWorkerFrom"] else None,
    )
