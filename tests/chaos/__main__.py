import sys
from functools import partial

import click

from tests.chaos.brokers import BROKERS
from tests.chaos.command import common_options, run_and_report
from tests.chaos.plan import make_plan
from tests.chaos.site import ProxiedSite


@click.command(context_settings={"show_default": True})
@click.option(
    "--broker",
    "brokers",
    type=click.Choice(list(BROKERS)),
    multiple=True,
    default=("rabbitmq", "kafka"),
    help="Repeat it for one run on each.",
)
@common_options
def main(brokers, seed, jobs, ack_early, logs):
    """Run three workers through kills, link cuts and restarts. Exits with 1 if they fall short."""
    verdicts = []
    for broker in brokers:
        click.echo(f"\nChaos on {broker}, seed {seed}{', acking early' * ack_early}")
        make_site = partial(ProxiedSite, make_broker=BROKERS[broker], acks_early=ack_early)
        verdicts.append(run_and_report(make_site, make_plan(seed, jobs), logs and logs / broker))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
