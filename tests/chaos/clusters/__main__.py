import sys
from functools import partial

import click

from tests.chaos.clusters.plan import BROKERS, REDISES, make_plan, strikes_on
from tests.chaos.command import common_options, run_and_report
from tests.chaos.site import Site


@click.command(context_settings={"show_default": True})
@click.option(
    "--on",
    "pairs",
    type=(click.Choice(list(BROKERS)), click.Choice(list(REDISES))),
    multiple=True,
    default=(("rabbitmq", "sentinel"), ("kafka", "cluster")),
    help="A broker and a form of Redis. Repeat it for one run on each pair.",
)
@click.option("--only", default="", help="Only the faults with this in their name, such as kill.")
@common_options
def main(pairs, only, seed, jobs, ack_early, logs):
    """Run three workers through the failovers of clusters. Exits with 1 if they fall short."""
    verdicts = []
    for broker, redis in pairs:
        strikes = [each for each in strikes_on(broker, redis) if only in each.fault.__name__]
        if not strikes:
            raise click.UsageError(f"No fault on {broker} and {redis} has {only!r} in its name.")
        click.echo(f"\nClusters: {broker} and {redis}, seed {seed}{', acking early' * ack_early}")
        make_site = partial(
            Site,
            make_broker=BROKERS[broker].make,
            make_redis=REDISES[redis].make,
            acks_early=ack_early,
        )
        plan = make_plan(seed, jobs, strikes)
        verdicts.append(run_and_report(make_site, plan, logs and logs / f"{broker}-{redis}"))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
