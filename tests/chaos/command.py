"""What the commands for single servers and for clusters have in common."""

import contextlib
import sys
from pathlib import Path

import click

from tests.chaos.judge import judge
from tests.chaos.report import report
from tests.chaos.run import run_plan

_OPTIONS = (
    click.option("--seed", default=1, help="Chooses the jobs and the order of the faults."),
    click.option(
        "--jobs", type=click.IntRange(min=100), default=10_000, help="How many in each run."
    ),
    click.option("--ack-early", is_flag=True, help="Break the workers, to see the run fail."),
    click.option(
        "--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep workers' logs."
    ),
)


def common_options(command):
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_and_report(make_site, plan, logs):
    """Say whether the run passed. `make_site` is given an `ExitStack`."""
    console = sys.stdout
    with contextlib.ExitStack() as cleanup:
        site = make_site(cleanup)
        if logs:
            cleanup.callback(_keep_logs, site.fleet, logs)
        evidence = run_plan(plan, site)
        findings = judge(evidence)
        click.echo("\n".join(report(evidence, findings)), console)
    return not any(finding.is_failure for finding in findings)


def _keep_logs(fleet, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for number, (name, worker) in enumerate(fleet.history):
        (directory / f"{number:02}-{name}.log").write_text(worker.output)
