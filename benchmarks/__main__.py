"""`python -m benchmarks`. Run nothing else on the machine meanwhile."""

import argparse
import collections
import contextlib
import re
import sys

from benchmarks import plan, report
from benchmarks.site import PROJECT, Site
from tests.support.processes import Sandbox

_PAGE = PROJECT / "docs/performance.md"
_FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def main():
    everything = [*plan.CONTENDERS, "ours"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--only", nargs="+", choices=everything, default=everything)
    scope.add_argument("--write", action="store_true", help=f"update {_PAGE.name} and its chart")
    arguments = parser.parse_args()

    results = measure(arguments.only, arguments.rounds)
    print(tables := report.tables(results))
    if arguments.write:
        _PAGE.write_text(_FIGURES.sub(lambda _: f"{tables}\n", _PAGE.read_text()))
        report.draw_chart(results, _PAGE.with_suffix(".svg"))


def measure(keys, rounds):
    """Contenders take turns within a round, so that a slow spell touches them all."""
    results = {key: collections.defaultdict(list) for key in keys}
    with contextlib.closing(Sandbox()) as sandbox:
        site = Site(sandbox)
        for number in range(1, rounds + 1):
            for key in keys:
                figures = dict(plan.examine(site) if key == "ours" else plan.compare(site, key))
                for name, value in figures.items():
                    results[key][name].append(value)
                shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
                print(f"Round {number}, {key}: {shown}", file=sys.stderr)
    return results


if __name__ == "__main__":
    main()
