"""All output passes through here, so that a job's text cannot control the terminal."""

import os
import sys
from typing import TextIO

import click

from milvaion_worker.runtime.telemetry.stderr_log import printable


def paint(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """One line of text, escaped and then styled."""
    line = printable(text)
    return click.style(line, fg=colour, bold=bold or None) if colour or bold else line


def echo(painted: str = "", *, err: bool = False) -> None:
    """Write a line that `paint` made. Click drops the colours unless it goes to a terminal."""
    line = encodable(painted, sys.stderr if err else sys.stdout)
    click.echo(line, err=err, color=False if os.environ.get("NO_COLOR") else None)


def encodable(text: str, stream: TextIO) -> str:
    return text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def reserve_stdout() -> TextIO:
    """Redirect stdout to stderr, and return a private handle on the original stdout.

    The descriptor itself is redirected, which covers forked jobs, native code and subprocesses.
    """
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return reserved
