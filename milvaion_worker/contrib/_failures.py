"""Which of a job's exceptions the monitoring integrations report as errors."""

from milvaion_worker import Defer, JobContext, RetryAfter


def is_jobs_own_failure(error: BaseException, ctx: JobContext) -> bool:
    """`False` if the worker has stopped the job, or the job only asks to run later."""
    return not (ctx.is_aborted or isinstance(error, Defer | RetryAfter))
