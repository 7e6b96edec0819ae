"""A report that waits for the scheduler holds no job up. Here its wait never ends."""

from milvaion_worker.runtime.attempt import machine
from tests.support.jobs import hang, refuse, succeed
from tests.support.messages import Kind, Status


def app(worker):
    machine._TIME_TO_SAVE_STATUS = machine._TIME_TO_SAVE_CANCEL = 3600

    @worker.job("MailJob")
    def mail(ctx):
        if ctx.data == "fail":
            refuse(ctx)
        return hang(ctx) if ctx.data == "hang" else succeed(ctx)


def test_jobs_pass_dead_letters_and_cancels_that_wait(scheduler, start_worker):
    start_worker(app, max_parallel_jobs=1)
    cancelled = scheduler.dispatch("MailJob", "hang")
    cancelled.wait_for_log("started")

    def dispatch_in_line(data, name="MailJob"):
        return scheduler.dispatch(name, data, job_id=cancelled.job_id, via="MailJob")

    failed = [dispatch_in_line("fail") for _ in range(10)]
    unknown = [dispatch_in_line(None, "UnknownJob") for _ in range(10)]
    last = dispatch_in_line("succeed")
    cancelled.cancel()

    assert last.wait_until_finished().status is Status.COMPLETED
    assert {each.wait_until_finished().status for each in unknown} == {Status.FAILED}
    assert all(each.wait_for_log("Permanent failure") for each in failed)
    assert scheduler.received(Kind.DEAD_LETTER) == []
    cancelled.wait_for_log("stopped by cancelled")
    assert [each.final_statuses for each in (cancelled, *failed)] == [[]] * 11
