from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest

from milvaion_worker import ConfigurationError, Depends, JobContext
from milvaion_worker.events import JobFailed
from milvaion_worker.testing import run_job

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Email:
    to: str


def plain(ctx: JobContext, email: Email) -> Decimal:
    return email.to


async def coroutine(ctx: JobContext, email: Email):
    await asyncio.sleep(0)
    return email.to


def with_own_loop(ctx, email: Email):
    return asyncio.run(coroutine(ctx, email))


@functools.wraps(coroutine)
def decorated(*arguments):
    return coroutine(*arguments)


class Mailer:
    async def __call__(self, ctx, email: Email):
        return email.to

    def send(self, ctx, email: Email):
        return email.to


@pytest.mark.parametrize(
    "handler",
    [
        plain,
        coroutine,
        with_own_loop,
        decorated,
        Mailer(),
        Mailer().send,
        functools.partial(Mailer.send, Mailer()),
    ],
)
def test_any_callable_is_a_handler(worker, handler):
    worker.add_job("MailJob", handler)

    assert run_job(worker, "MailJob", {"to": "a@example.com"}).result == "a@example.com"


def test_an_async_jobs_traceback_starts_in_the_job(worker):
    @worker.job("FailJob")
    async def fail(ctx):
        raise ValueError

    [frame] = [line for line in run_job(worker, "FailJob").error.splitlines() if "File " in line]
    assert __file__ in frame


def test_postponed_annotations_may_name_local_types_and_factories(worker):
    @dataclass
    class Order:
        count: int

    def price():
        return 3

    @worker.job("OrderJob")
    def total(ctx, order: Order, each: Annotated[int, Depends(price)]):
        return order.count * each

    assert run_job(worker, "OrderJob", {"count": 2}).result == 6


def test_a_data_type_that_only_type_checkers_see_is_refused(worker):
    def handler(ctx, amount: Decimal):
        pass

    with pytest.raises(ConfigurationError, match="outside `if TYPE_CHECKING`"):
        worker.add_job("PayJob", handler)


def test_hooks_listeners_and_warm_ups_of_the_wrong_shape_are_refused_at_once(worker):
    def hook():
        yield

    with pytest.raises(ConfigurationError, match=r"hook hook must .* takes \(ctx\)"):
        worker.around_job(hook)
    with pytest.raises(ConfigurationError, match=r"takes \(event\)"):
        worker.on(JobFailed)(lambda: None)
    with pytest.raises(ConfigurationError, match=r"takes \(\)"):
        worker.warm_up(lambda ctx: None)


def test_a_traceback_has_no_carets_since_the_dashboard_centres_its_lines(worker):
    @worker.job("ParseJob")
    def parse(ctx):
        errors = []
        for step in (lambda: 1 + {}["key"], lambda: compile("1 +* 2", "rules.py", "eval")):
            try:
                step()
            except Exception as error:
                errors.append(error)
        try:
            _ = 1 + 1 / 0
        except ZeroDivisionError as error:
            raise ExceptionGroup("LINE 1: SELEC\n^^", errors) from error

    result = run_job(worker, "ParseJob", retry_count=3)

    lines = (line.strip(" |") for line in result.error.splitlines())
    marked = {line for line in lines if line.startswith(("^", "~"))}
    assert marked == {"^^ (2 sub-exceptions)"}  # The job's own text stays.
    for source in ("1 + 1 / 0", '{}["key"]', "1 +* 2"):
        assert source in result.error


def test_a_failures_log_line_names_the_exceptions_type(worker):
    worker.add_job("LookUpJob", lambda ctx: {}["to"])

    assert run_job(worker, "LookUpJob").logs[0].message == "Job execution failed: KeyError: 'to'"
