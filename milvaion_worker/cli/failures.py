"""How a command ends when it cannot do its work."""

import importlib
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

import milvaion_worker
from milvaion_worker.cli.output.terminal import lines_of, paint
from milvaion_worker.errors import ConfigurationError

FAILED = 1
WRONG_CALL = 2

_OUR_FILES = (
    os.path.dirname(milvaion_worker.__file__) + os.sep,
    os.path.dirname(importlib.__file__) + os.sep,
    "<frozen importlib",
)


class Failure(click.ClickException):
    """Click prints the message, with no traceback, and exits."""

    def __init__(self, message: str, exit_code: int = WRONG_CALL) -> None:
        super().__init__("\n".join(map(paint, lines_of(message))))
        self.exit_code = exit_code  # type: ignore[misc]


@contextmanager
def explained(exit_code: int) -> Iterator[None]:
    """Turn an error into a `Failure`: a message if the SDK raised it, else the app's traceback."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        raise Failure(_explain(error), exit_code) from None


def _explain(error: Exception) -> str:
    report = traceback.TracebackException.from_exception(error)
    if isinstance(error, ConfigurationError):
        return str(error)
    if isinstance(error, ConnectionError | RuntimeError) and _is_ours(report.stack[-1]):
        return str(error)
    _drop_our_frames(report)
    return f"The app raised an exception.\n{''.join(report.format()).rstrip()}"


def _drop_our_frames(report: traceback.TracebackException) -> None:
    report.stack = traceback.StackSummary.from_list([f for f in report.stack if not _is_ours(f)])
    for earlier in filter(None, (report.__cause__, report.__context__)):
        _drop_our_frames(earlier)


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_OUR_FILES)
