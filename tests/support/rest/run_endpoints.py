"""The endpoints of occurrences, failed records and statistics."""

import time

from tests.support.rest.envelopes import found, only, refusal, success
from tests.support.rest.lists import by_cursor, filtered, paged
from tests.support.rest.store import CANCELLED, RUNNING

_OCCURRENCE_ROW = (
    "id correlationId jobId jobName workerId status createdAt startTime endTime durationMs"
)
_NOT_FILTERED = set(_OCCURRENCE_ROW.split()) - {"id", "jobId", "status", "createdAt"}
_FAILED_ROW = (
    "id jobDisplayName jobNameInWorker workerId failedAt failureType retryCount resolved resolvedAt"
)
_STATUS_NAMES = "Queued Running Completed Failed Cancelled TimedOut Unknown Skipped"
_COUNTED = ("queued", "running", "completed", "failed", "cancelled", "timedOut")


def list_occurrences(store, body):
    """It has no search, and filters by only four of its fields."""
    rows, dropped = list(store.occurrences.values()), _NOT_FILTERED | store.dropped_criteria
    page = by_cursor(rows if store.drops_filters else filtered(rows, body, dropped), body)
    return page | {"data": [only(row, _OCCURRENCE_ROW) for row in page["data"]]}


def get_occurrence(store, query):
    if row := store.occurrences.get(query["occurrenceId"]):
        unordered_with_a_repeat = row["logs"][::-1] + row["logs"][:1]
        row = only(row, f"{_OCCURRENCE_ROW} result exception") | {"logs": unordered_with_a_repeat}
    return found(row, "Job not found!")


def cancel(store, body):
    if not (row := store.occurrences.get(body["occurrenceId"])):
        raise refusal("Occurrence not found", data=False)
    if row["status"] != RUNNING:
        name = _STATUS_NAMES.split()[row["status"]]
        raise refusal(f"Occurrence is not running (Status: {name})", data=False)
    row["cancelPublishedAt"] = time.time()
    store.signal_cancel(row)
    note = f"Job cancelled by ada . Reason : {body['reason']}"
    store.end(row["id"], CANCELLED, exception=note)
    store.log(row, "Warning", "Cancellation", note)
    return success(True, "Cancellation signal sent to 1 worker(s)")


def list_failed(store, body):
    rows = [only(record, _FAILED_ROW) for record in store.failed.values()]
    return paged(rows if store.drops_filters else filtered(rows, body), body)


def get_failed(store, query):
    return found(store.failed.get(query["failedOccurrenceId"]), "Failed Execution not found!")


def resolve(store, body):
    changes = {name: change["value"] for name, change in body.items() if name != "idList"}
    for record in filter(None, map(store.failed.get, body["idList"])):
        record.update({"resolved": False} | changes)
    return success(body["idList"])


def dashboard(store, _query):
    statuses = [row["status"] for row in store.occurrences.values()]
    statuses += [CANCELLED] * store.cancels_counted_twice
    return success({f"{name}Jobs": statuses.count(n) for n, name in enumerate(_COUNTED)})
