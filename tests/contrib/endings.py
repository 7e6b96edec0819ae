"""A job for each way in which an attempt can end."""

import os
import signal
from datetime import timedelta

from milvaion_worker import Defer, RetryAfter
from tests.support import jobs


def add_jobs(worker, marker):
    """`marker` is a path that does not exist yet."""

    @worker.around_job
    def refuse(ctx):
        if ctx.job.name == "RefusedJob":
            raise PermissionError("by a hook")
        yield

    def crash(ctx):
        os.kill(os.getpid(), signal.SIGKILL)

    def ignore_the_abort(ctx):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        signal.pause()

    def defer_once(ctx):
        if not marker.exists():
            marker.touch()
            raise Defer(0.1)

    def retry_after(ctx):
        raise RetryAfter(timedelta(hours=1))

    worker.add_job("SucceedJob", jobs.succeed)
    worker.add_job("RaiseJob", jobs.fail, max_retries=1, base_retry_delay=0)
    worker.add_job("CrashJob", crash, max_retries=0)
    worker.add_job("TimeoutJob", jobs.hang, execution_timeout=1)
    worker.add_job("StuckJob", ignore_the_abort, execution_timeout=1)
    worker.add_job("RefusedJob", jobs.succeed, max_retries=0)
    worker.add_job("DeferJob", defer_once)
    worker.add_job("RetryAfterJob", retry_after)
    worker.add_job("CancelJob", jobs.hang)


def run_all(scheduler):
    """Return each job's name by its occurrence's id."""
    names = (
        "Succeed", "Raise", "Crash", "Timeout", "Stuck", "Refused", "Defer", "RetryAfter", "Cancel"
    )  # fmt: skip
    occurrences = {f"{name}Job": scheduler.dispatch(f"{name}Job") for name in names}
    occurrences["CancelJob"].wait_for_log("started")
    occurrences["CancelJob"].cancel()
    return {occurrence.wait_until_finished().id: name for name, occurrence in occurrences.items()}
