"""Joins the stand-in to the pretend scheduler, so that real workers run what it dispatches."""

import collections

from tests.support.messages import Kind
from tests.support.rest.store import COMPLETED, RUNNING, TIMED_OUT


def wire(server, scheduler):
    store, seen = server.store, collections.Counter()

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
        for letter in new_messages(Kind.DEAD_LETTER):
            count = int(letter.headers["x-retry-count"])
            occurrence_id = letter.headers["CorrelationId"]
            store.bury(occurrence_id, exception=letter["exception"], retry_count=count)

    server.refresh = refresh
    store.publish = lambda row: scheduler.dispatch(
        row["jobName"], occurrence_id=row["id"], job_id=row["jobId"], jobData=row["jobData"]
    )
    store.signal_cancel = lambda row: scheduler.publish_cancellation({"OccurrenceId": row["id"]})


def _apply_status(store, message):
    row, status = store.occurrences[message["occurrenceId"]], message["status"]
    if status == RUNNING and COMPLETED <= row["status"] <= TIMED_OUT:
        return
    row.update(status=status, result=message.get("result"), exception=message.get("exception"))
    row["endTime"] = None if status == RUNNING else store.stamp()
