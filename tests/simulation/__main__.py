import itertools
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from tests.simulation.histories import Tally, explain, tally
from tests.simulation.scenario import from_seed

_SEEDS_PER_TASK = 500
_FEATURES = {"limits": "has_limit", "checkpoints": "has_checkpoints"}


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=0, help="The seed of the first history.")
@click.option("--histories", type=click.IntRange(min=1), default=100_000, help="How many to play.")
@click.option("--only", type=click.Choice(_FEATURES), help="Skip the seeds without this feature.")
def main(seed, histories, only):
    """Play one history for each seed, on all cores. Exits with 1 if one breaks an invariant."""
    wanted = itertools.count(seed)
    if only:
        wanted = (each for each in wanted if getattr(from_seed(each), _FEATURES[only]))
    seeds, total, began = list(itertools.islice(wanted, histories)), Tally(), time.monotonic()
    parts = [
        seeds[start : start + _SEEDS_PER_TASK] for start in range(0, histories, _SEEDS_PER_TASK)
    ]
    with ProcessPoolExecutor() as pool:
        for part in pool.map(tally, parts):
            total.add(part)
    click.echo(f"Played {histories:,} histories in {time.monotonic() - began:.0f} s.")
    click.echo(f"{total.with_limits:9,}  histories with a rate limit or a concurrency limit")
    click.echo(f"{total.with_checkpoints:9,}  histories with checkpoints")
    click.echo(f"{total.reruns:9,}  runs of a job that had been started before")
    for (invariant, excuse), count in sorted(total.excused.items()):
        click.echo(f"{count:9,}  exceptions to '{invariant}', where {excuse}")
    click.echo(f"{len(total.violations):9,}  violations")
    for invariant, count in Counter(total.violations.values()).items():
        failing = [each for each, broken in total.violations.items() if broken is invariant]
        click.echo(f"\n'{invariant}' is broken by {count:,} seeds, first by {failing[:10]}.")
        click.echo(explain(failing[0]))
    sys.exit(bool(total.violations))


if __name__ == "__main__":
    main()
