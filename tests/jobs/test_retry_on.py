import asyncio
import sys

import pytest

from milvaion_worker import ConfigurationError, Defer, PermanentJobError, RetryAfter, Status
from milvaion_worker.protocol.outcomes import Failed
from milvaion_worker.protocol.policy import Requeue, RetryPolicy, decide
from milvaion_worker.testing import run_job
from tests.support.jobs import fail


def raising(error):
    def handler(ctx):
        raise error

    return handler


def group(*errors):
    return ExceptionGroup("tasks", errors)


@pytest.mark.parametrize(
    ("retry_on", "error", "unlisted"),
    [
        (None, KeyError(), None),
        (OSError, ConnectionResetError(), None),
        ((KeyError, OSError), OSError(), None),
        ([KeyError, OSError], KeyError(), None),
        (ConnectionError, OSError(), "OSError"),
        ((), OSError(), "OSError"),
        (OSError, SystemExit(1), "SystemExit"),
        ((KeyError, OSError), group(OSError(), group(KeyError())), None),
        (OSError, group(OSError(), group(OSError(), KeyError())), "KeyError"),
        (ExceptionGroup, group(KeyError()), None),
    ],
)
def test_only_a_listed_exception_is_retried(worker, retry_on, error, unlisted):
    worker.add_job("MailJob", raising(error), retry_on=retry_on)

    attempt = run_job(worker, "MailJob")

    assert attempt.status is Status.FAILED
    assert (attempt.retry_in, attempt.dead_lettered) == ((None, True) if unlisted else (5, False))
    for text in (attempt.error, attempt.logs[-1].message):
        assert text.startswith(f"{unlisted} is not in retry_on.") is bool(unlisted)


def test_a_task_groups_failure_is_retried_for_its_members(worker):
    async def connect():
        raise ConnectionError

    @worker.job("FetchJob", retry_on=ConnectionError)
    async def fetch(ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(connect())
            tasks.create_task(asyncio.Event().wait())

    assert run_job(worker, "FetchJob").retry_in == 5


@pytest.mark.parametrize("retry_on", [(), Exception])
@pytest.mark.parametrize("error", [Defer(0), RetryAfter(60), PermanentJobError("No.")])
def test_the_exceptions_that_steer_a_job_keep_their_meaning(worker, retry_on, error):
    worker.add_job("PlainJob", raising(error))
    worker.add_job("ChoosyJob", raising(error), retry_on=retry_on)

    plain, choosy = (run_job(worker, name) for name in ("PlainJob", "ChoosyJob"))

    for field in ("status", "retry_in", "retry_after", "dead_lettered"):
        assert getattr(choosy, field) == getattr(plain, field)
    assert "retry_on." not in (choosy.error or "").partition("\n")[0]


def test_an_unlisted_exception_after_a_shutdown_signal_sends_the_job_back():
    failure = Failed("CalledProcessError", not_in_retry_on="CalledProcessError")

    assert decide(failure, 0, RetryPolicy(), signalled=True) == Requeue()


@pytest.mark.parametrize(
    "retry_on", ["OSError", OSError(), int, (OSError, "KeyError"), {OSError}, True, sys.exit]
)
def test_anything_but_exception_classes_is_refused(worker, retry_on):
    with pytest.raises(ConfigurationError, match=r"retry_on cannot be .* an exception class"):
        worker.add_job("MailJob", fail, retry_on=retry_on)
