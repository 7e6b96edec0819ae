import contextlib
import sys
from pathlib import Path

import click

from tests.chaos.brokers import BROKERS
from tests.chaos.judge import judge
from tests.chaos.plan import make_plan
from tests.chaos.report import report
from tests.chaos.run import run_plan
from tests.chaos.site import Site


@click.command(context_settings={"show_default": True})
@click.option(
    "--broker",
    "brokers",
    type=click.Choice(list(BROKERS)),
    multiple=True,
    default=("rabbitmq", "kafka"),
    help="Repeat it for one run on each.",
)
@click.option("--seed", default=1, help="Chooses the jobs and the order of the faults.")
@click.option("--jobs", type=click.IntRange(min=100), default=10_000, help="How many in each run.")
@click.option("--ack-early", is_flag=True, help="Break the workers, to see the run fail.")
@click.option(
    "--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep workers' logs."
)
def main(brokers, seed, jobs, ack_early, logs):
    """Run three workers through kills, link cuts and restarts. Exits with 1 if they fall short."""
    findings, console = [], sys.stdout
    for broker in brokers:
        click.echo(f"\nChaos on {broker}, seed {seed}{', acking early' * ack_early}")
        with contextlib.ExitStack() as cleanup:
            site = Site(cleanup, broker, acks_early=ack_early)
            if logs:
                cleanup.callback(_keep_logs, site.fleet, logs / broker)
            evidence = run_plan(make_plan(seed, jobs), site)
            findings += (found := judge(evidence))
            click.echo("\n".join(report(evidence, found)), console)
    sys.exit(any(finding.is_failure for finding in findings))


def _keep_logs(fleet, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for number, (name, worker) in enumerate(fleet.history):
        (directory / f"{number:02}-{name}.log").write_text(worker.output)


if __name__ == "__main__":
    main()
