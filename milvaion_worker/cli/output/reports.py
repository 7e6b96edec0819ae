"""What the commands that print data have in common."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TextIO

import click
import msgspec

from milvaion_worker.cli.output.live_view import status_name
from milvaion_worker.cli.output.terminal import echo, lines_of, paint
from milvaion_worker.client.records import RunResult
from milvaion_worker.client.workflow_results import StepResult

JSON_FLAG = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


class Row(NamedTuple):
    cells: Sequence[str]
    detail: str = ""
    """Lines that go under the row."""


def print_json(value: object, output: TextIO | None = None) -> None:
    """Print one line of ASCII, so that no control character reaches a terminal."""
    print(json.dumps(msgspec.to_builtins(value)), file=output, flush=True)


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for label, value in facts.items():
        for number, line in enumerate(lines_of(text_for(value)) if value is not None else ()):
            echo(f"{paint(('' if number else label).ljust(width), 'cyan')}  {paint(line)}")


def print_table(headings: Sequence[str], rows: Sequence[Row]) -> None:
    columns = zip(headings, *(row.cells for row in rows), strict=True)
    widths = [max(map(len, column)) for column in columns]

    def aligned(cells: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, cells, widths)).rstrip()

    echo(paint(aligned(headings), "cyan"))
    for row in rows:
        echo(paint(aligned(row.cells)))
        for line in lines_of(row.detail) if row.detail else ():
            echo(f"    {paint(line)}")


def print_run_id(run_id: str, as_json: bool) -> None:
    if as_json:
        print_json({"id": run_id})
    else:
        echo(paint(run_id))


def outcome_facts(outcome: RunResult | StepResult) -> dict[str, Any]:
    return {"status": status_name(outcome.status), "result": outcome.result, "error": outcome.error}


def text_for(value: object) -> str:
    if isinstance(value, datetime):
        return clock_time(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clock_time(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S %Z}"
