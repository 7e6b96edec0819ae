"""Describe an exception that a job's own code raised, for the dashboard."""

import contextlib
import itertools
import os
import traceback

from milvaion_worker.jobs.data.encoding import text_of
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.outcomes import Raised
from milvaion_worker.protocol.text import clean, shorten

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_CALLERS_OF_JOBS = (
    _PACKAGE_DIRECTORY,
    contextlib.__file__,
    os.path.join(os.path.dirname(contextlib.__file__), "asyncio", ""),
)
_MESSAGE_CHARACTERS = 2000


def describe_exception(error: BaseException) -> Raised:
    report = traceback.TracebackException.from_exception(error)
    # The SDK's frames, and those through which it called the job, say nothing about the job.
    called = itertools.dropwhile(lambda f: f.filename.startswith(_CALLERS_OF_JOBS), report.stack)
    own = [frame for frame in called if not frame.filename.startswith(_PACKAGE_DIRECTORY)]
    report.stack = traceback.StackSummary.from_list(own)
    _drop_carets(report)
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return Raised(
        type_name=type(error).__name__,
        message=_message_of(error),
        location=clean(f"{os.path.basename(own[-1].filename)}:{own[-1].lineno}") if own else "?",
        traceback=shorten(clean("".join(report.format())).rstrip(), limits.ERROR_CHARACTERS),
        cause=None if cause is None else f"{type(cause).__name__}: {_message_of(cause)}",
    )


def _message_of(error: BaseException) -> str:
    return shorten(text_of(error), _MESSAGE_CHARACTERS)


def _drop_carets(root: traceback.TracebackException) -> None:
    """The dashboard centres each line, so a caret would point at nothing."""
    reports = [root]
    for report in reports:  # A chain of causes can be longer than the recursion limit.
        report.offset = None  # type: ignore[assignment]  # That of a SyntaxError.
        for frame in report.stack:
            frame.colno = frame.end_colno = None
        reports += filter(None, (report.__cause__, report.__context__, *(report.exceptions or ())))
