"""A report that waits for the scheduler holds no job up. Here its wait never ends."""

from milvaion_worker import PermanentJobError
from milvaion_worker.runtime.attempt import machine
from tests.support.jobs import hang, succeed
from tests.support.messages import Status


def app(worker):
    machine._TIME_TO_SAVE_STATUS = machine._TIME_TO_SAVE_CANCEL = 3600

    @worker.job("MailJob")
    def mail(ctx):
        if ctx.data == "fail":
            raise PermanentJobError("Not an address.")
        return hang(ctx) if ctx.data == "hang" else succeed(ctx)


def test_jobs_pass_dead_letters_and_cancels_that_wait(scheduler, start_worker):
    start_worker(app, max_parallel_jobs=1)
    cancelled = scheduler.dispatch("MailJob", "hang")
    cancelled.wait_for_log("started")

    def dispatch_in_line(data):
        return scheduler.dispatch("MailJob", data, job_id=cancelled.job_id)

    failed = [dispatch_in_line("fail") for _ in range(20)]
    last = dispatch_in_line("succeed")
    cancelled.cancel()

    assert last.wait_until_finished().status is Status.COMPLETED
    assert {each.wait_until_finished().status for each in failed} == {Status.FAILED}
    assert [letter for each in failed for letter in each.dead_letters] == []
    cancelled.wait_for_log("stopped by cancelled")
    assert cancelled.final_statuses == []
