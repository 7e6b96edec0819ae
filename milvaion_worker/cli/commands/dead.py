"""`milvaion-worker dead`: the jobs that failed for good."""

import json
import re
import uuid
from dataclasses import asdict
from typing import Any

import click
import msgspec

from milvaion_worker.cli.output.reports import (
    JSON_FLAG,
    clock_time,
    print_facts,
    print_json,
    print_run_id,
)
from milvaion_worker.cli.output.terminal import echo, lines_of, paint
from milvaion_worker.cli.remote.connection import LIMIT_FLAG, WORKER_FLAG, connected
from milvaion_worker.client.records import DeadJob
from milvaion_worker.protocol.json_text import join_object


@click.group("dead")
def command() -> None:
    """List, show, retry and resolve the jobs that failed for good."""


@command.command("list")
@LIMIT_FLAG
@WORKER_FLAG
@JSON_FLAG
def list_(limit: int, worker_id: str | None, as_json: bool) -> None:
    """List those that are not resolved, newest first."""
    with connected(worker_id) as client:
        dead_jobs = client.dead_jobs(limit)
    if as_json:
        print(f"[{', '.join(map(_as_json, dead_jobs))}]", flush=True)
        return
    for dead in dead_jobs:
        when, why = clock_time(dead.failed_at), lines_of(dead.error)[0]
        echo(paint(f"{dead.id}  {when}  {dead.job_name}  {why}"))
    if not dead_jobs:
        echo("There are no dead jobs.", err=True)
    elif len(dead_jobs) == limit:
        echo("There may be more. Raise --limit to see them.", err=True)


@command.command()
@click.argument("dead_id", metavar="ID")
@JSON_FLAG
def show(dead_id: str, as_json: bool) -> None:
    """Show one, with its data and its error."""
    with connected() as client:
        dead = client.get_dead_job(dead_id)
    if as_json:
        print(_as_json(dead), flush=True)
    else:
        print_facts(_facts(dead))


@command.command()
@click.argument("dead_id", metavar="ID")
@click.option("--allow-secret-references", is_flag=True, help="Let {{secret:name}} be expanded.")
@JSON_FLAG
def retry(dead_id: str, allow_secret_references: bool, as_json: bool) -> None:
    """Dispatch its data again, resolve it, and print the new run's id."""
    with connected() as client:
        run = client.retry_dead_job(dead_id, allow_secret_references=allow_secret_references)
    print_run_id(run.id, as_json)


@command.command()
@click.argument("dead_id", metavar="ID")
@click.option("--note", help="Shown in the dashboard.")
@JSON_FLAG
def resolve(dead_id: str, note: str | None, as_json: bool) -> None:
    """Take it off the list without running it."""
    with connected() as client:
        client.resolve_dead_job(dead_id, note)
    if as_json:
        print_json({"id": uuid.UUID(dead_id.strip()), "resolved": True})


def _facts(dead: DeadJob) -> dict[str, Any]:
    facts = asdict(dead)
    del facts["raw_data"]
    return facts if isinstance(dead.data, str) else facts | {"data": dead.raw_data}


def _as_json(dead: DeadJob) -> str:
    """Like `print_json`, but with the data's original text, so that its numbers stay exact."""
    members = {name: json.dumps(v) for name, v in msgspec.to_builtins(_facts(dead)).items()}
    if dead.raw_data and not isinstance(dead.data, str):
        # JSON has line breaks and tabs only between its tokens.
        one_line = re.sub(r"[\t\n\r]+", " ", dead.raw_data)
        members["data"] = re.sub(r"[^ -~]", lambda found: json.dumps(found[0])[1:-1], one_line)
    return join_object(members)
