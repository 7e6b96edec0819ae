import os
import threading

from milvaion_worker import Status, events
from milvaion_worker.testing import LocalScheduler
from tests.support.jobs import succeed
from tests.support.waiting import DEADLINE


def test_listeners_hear_a_workers_life_in_order_even_of_a_crash(worker):
    heard = []
    worker.on(events.Event)(lambda event: 1 / 0)

    @worker.on(events.Event)
    async def listen(event):
        heard.append(event)

    @worker.job("FlakyJob", backoff=0)
    def flaky(ctx):
        ctx.log("working")
        if ctx.retry_count == 0:
            os._exit(3)

    with LocalScheduler(worker) as scheduler:
        run = scheduler.dispatch("FlakyJob")
        run.wait(DEADLINE)

    def of(kind):
        return [event for event in heard if isinstance(event, kind)]

    assert [type(event) for event in heard if not isinstance(event, events.JobLogged)] == [
        events.WorkerStarted,
        *(events.JobStarted, events.JobFailed, events.JobFinished, events.WorkerIdle),
        *(events.JobStarted, events.JobFinished, events.WorkerIdle),
        events.WorkerStopping,
    ]
    assert {event.occurrence_id for event in of(events.JobEvent)} == {run.id}
    assert [e.retry_count for e in of(events.JobLogged) if e.message == "working"] == [0, 1]
    assert [(e.will_retry, e.error_type) for e in of(events.JobFailed)] == [(True, None)]
    assert [(e.outcome, e.status, e.duration > 0) for e in of(events.JobFinished)] == [
        ("failed", Status.RUNNING, True),
        ("completed", Status.COMPLETED, True),
    ]
    assert heard[-1].reason == "the scheduler was closed"


def test_a_stuck_listener_holds_up_no_job(worker):
    released = threading.Event()
    worker.on(events.JobStarted)(lambda event: released.wait())
    worker.add_job("MailJob", succeed)

    with LocalScheduler(worker) as scheduler:
        assert scheduler.dispatch("MailJob").wait(DEADLINE).result == "done"
        released.set()
