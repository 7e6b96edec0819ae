"""`milvaion-worker stats`: how many runs have each status."""

from dataclasses import asdict

import click

from milvaion_worker.cli.output.reports import JSON_FLAG, print_facts, print_json
from milvaion_worker.cli.remote.connection import connected


@click.command("stats")
@JSON_FLAG
def command(as_json: bool) -> None:
    """Count the runs of all workers by status, and the dead jobs."""
    with connected() as client:
        stats = client.stats()
    (print_json if as_json else print_facts)(asdict(stats))
