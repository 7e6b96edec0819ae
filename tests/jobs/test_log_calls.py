"""`ctx.log` takes `(message, error, data)`, and also what a logger's methods take."""

import pytest
from django.utils.functional import SimpleLazyObject

from milvaion_worker import Status
from milvaion_worker.testing import run_job

ERROR = KeyError("sku")
RAISED = {"ExceptionType": "KeyError", "StackTrace": "KeyError: 'sku'"}


class Unprintable:
    def __str__(self):
        raise RuntimeError("no text")


@pytest.fixture
def logged(worker):
    def logged(write):
        worker.add_job("LogJob", write)
        attempt = run_job(worker, "LogJob")
        assert attempt.status is Status.COMPLETED
        (line,) = attempt.logs
        return line.message, line.data

    return logged


@pytest.mark.parametrize("method", ["debug", "log", "info", "warn", "warning", "error"])
def test_each_level_formats_its_arguments(logged, method):
    assert logged(lambda ctx: getattr(ctx, method)("row %d of %d", 1, 2)) == ("row 1 of 2", None)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message", "data"),
    [
        (("%s: %d%% in %.1fs", "a", 5, 0.25), {}, "a: 5% in 0.2s", None),
        (("took %ss", 3), {"data": {"n": 1}}, "took 3s", {"n": 1}),
        (("got %r", (1, 2)), {}, "got (1, 2)", None),
        (("owner=%s", None), {}, "owner=None", None),
        (("%(n)d rows", {"n": 1}), {}, "1 rows", {"n": 1}),
        (("No %s", ERROR), {}, "No 'sku'", RAISED),
        (("row %d", 1), {"error": ERROR}, "row 1", RAISED),
        (("row %d", 1), {"exc_info": ERROR, "extra": {"n": 1}}, "row 1", {"n": 1} | RAISED),
        (("row",), {"stacklevel": 2, "exc_info": True, "n": 1}, "row", {"n": 1}),
        (("row %d", "a", 2, 3), {}, "row %d", {"arguments": ["a", 2, 3]}),
        (("row %s", Unprintable()), {}, "row %s", {"error": "<unprintable Unprintable>"}),
        (("row", 1), {"error": ERROR}, "row", {"arguments": [1]} | RAISED),
    ],
)
def test_a_call_in_the_style_of_logging_loses_nothing(logged, arguments, keywords, message, data):
    assert logged(lambda ctx: ctx.log(*arguments, **keywords)) == (message, data)


def test_an_argument_that_cannot_be_looked_at_does_not_fail_the_job(logged):
    user = SimpleLazyObject(lambda: {}["user"])

    line = logged(lambda ctx: ctx.log("for %s", user))

    assert line == ("for %s", {"omitted": "not readable (KeyError)"})


def test_exc_info_adds_the_exception_that_is_being_handled(logged):
    def write(ctx):
        try:
            {}["sku"]
        except KeyError:
            ctx.error("lookup failed", exc_info=True)

    assert logged(write)[1]["ExceptionType"] == "KeyError"


@pytest.mark.parametrize(
    ("arguments", "data"),
    [
        (("100%% of %s",), None),
        (("failed", ERROR), RAISED),
        (("failed: %s", ERROR, {"n": 1}), {"n": 1} | RAISED),
        (("100%% done", None, [1]), {"value": [1]}),
        (("50% saved", {"n": 1}), {"n": 1}),
        (("50% saved", "disk full"), {"error": "disk full"}),
        (("GET /big%20sale failed", ERROR), RAISED),
        (("name LIKE '%smith' failed", ERROR), RAISED),
    ],
)
def test_an_error_and_data_by_position_leave_the_message_as_it_is(logged, arguments, data):
    assert logged(lambda ctx: ctx.log(*arguments)) == (arguments[0], data)
