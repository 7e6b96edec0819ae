import contextlib
import sys

import click

from tests.chaos.brokers import BROKERS
from tests.chaos.site import Site
from tests.soak.run import JOBS_PER_SECOND, soak
from tests.soak.verdict import GROWTH_ALLOWED, final_growth, find_problems


@click.command(context_settings={"show_default": True})
@click.option("--broker", type=click.Choice(list(BROKERS)), default="kafka")
@click.option(
    "--minutes",
    type=click.IntRange(min=1),
    default=30,
    help="A worker's bounded sets fill for the first six, so a run of under 15 can fail.",
)
def main(broker, minutes):
    """Watch a worker's memory under a steady load. Exits with 1 if it does not level off."""
    console, readings = sys.stdout, []
    click.echo(f"Soak on {broker}, {JOBS_PER_SECOND} jobs a second. Sizes are in MB.")
    click.echo("minute  jobs ended     RSS  malloc used  malloc free  Python blocks")
    with contextlib.ExitStack() as cleanup:
        site = Site(cleanup, BROKERS[broker])
        for minute, reading in enumerate(soak(site, minutes)):
            readings.append(reading)
            still_open = site.scheduler.count_open()
            click.echo(
                f"{minute:6}{len(site.scheduler.cases) - still_open:12}{reading.rss:8.2f}"
                f"{reading.malloc_used:13.2f}{reading.malloc_free:13.2f}{reading.python_blocks:15}",
                console,
            )
    click.echo(
        f"RSS grew by {final_growth(readings):.3f} MB in the median minute of the second half "
        f"({GROWTH_ALLOWED} allowed)."
    )
    problems = list(find_problems(readings, still_open))
    click.echo(f"FAILED: {'; '.join(problems)}" if problems else "Passed")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
