"""Messages that are no job at all."""

import json
import uuid

from tests.support.jobs import succeed
from tests.support.messages import Kind, Status

JOB = {"id": str(uuid.uuid4()), "jobNameInWorker": "MailJob", "jobData": '"s3cret-value"'}
UNREADABLE = [
    b"",
    b"\xff\xfe not UTF-8",
    b"null",
    b"[]",
    b'{"jobData": "s3cret-value',
    b"[" * 100_000 + b"]" * 100_000,
    json.dumps(JOB | {"tags": json.loads("[" * 70 + "]" * 70)}).encode(),
    json.dumps(JOB | {"id": "not a guid"}).encode(),
    json.dumps(JOB | {"jobNameInWorker": None}).encode(),
]


def test_each_unreadable_message_is_dead_lettered_once_and_work_goes_on(scheduler, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed), max_parallel_jobs=1)
    without_occurrence = json.dumps(JOB).encode()

    for body in UNREADABLE:
        scheduler.dispatch_bytes("MailJob", body)
    scheduler.dispatch_bytes("MailJob", without_occurrence, with_occurrence_id=False)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    scheduler.wait_for(Kind.UNREADABLE, len(UNREADABLE) + 1)
    worker.stop()
    bodies = [message.body for message in scheduler.received(Kind.UNREADABLE)]
    assert sorted(bodies) == sorted([*UNREADABLE, without_occurrence])
    assert scheduler.count_queued("MailJob") == 0
    assert "s3cret-value" not in worker.output
