"""`python -m benchmarks`. Run nothing else on the machine meanwhile."""

import argparse
import collections
import contextlib
import re
import sys

from benchmarks import goals, limits, long_jobs, plan, report, waits
from benchmarks.site import PROJECT, Site
from tests.support.processes import Sandbox

_PAGE = PROJECT / "docs/performance.md"


def main():
    usual = [*plan.IN_ROUNDS, "long-jobs", "limits", "waits"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    choices = [*usual, *plan.FIRST_RELEASE]
    parser.add_argument("--only", nargs="+", choices=choices, default=usual)
    parser.add_argument(
        "--write", action="store_true", help=f"update each part of {_PAGE.name} that ran in full"
    )
    arguments = parser.parse_args()

    def show(parts, verdicts, is_whole=True):
        print(*parts.values(), verdicts, sep="\n\n")
        for mark, text in parts.items() if arguments.write and is_whole else ():
            write(mark, text)

    if keys := [key for key in arguments.only if key in (*plan.IN_ROUNDS, *plan.FIRST_RELEASE)]:
        results = measure(keys, arguments.rounds)
        is_whole = set(keys) >= set(plan.IN_ROUNDS)
        show(report.parts(results), goals.of_rounds(results), is_whole)
        if arguments.write and is_whole:
            report.draw_chart(results, _PAGE.with_suffix(".svg"))
    if "long-jobs" in arguments.only:
        figures = long_jobs.measure(arguments.rounds)
        show({"calls": report.table_of_calls(figures)}, goals.of_calls(figures))
    for name, module in (("limits", limits), ("waits", waits)):
        if name in arguments.only:
            figures = dict(measure_each_broker(module))
            table = report.table_by_broker(module.ROWS, figures)
            show({name: table}, goals.by_broker(module.ROWS, figures))


def write(part, text):
    between_marks = re.compile(rf"(?<=<!-- {part} -->\n).*(?=<!-- end of {part} -->)", re.DOTALL)
    _PAGE.write_text(between_marks.sub(lambda _: f"{text}\n", _PAGE.read_text()))


def measure_each_broker(module):
    """Only once, since each broker takes over seven minutes."""
    for broker in module.BROKERS:
        figures = module.measure(broker)
        print(f"{module.__name__}, {broker}: {_show(figures)}", file=sys.stderr)
        yield broker, figures


def measure(keys, rounds):
    """Contenders take turns within a round, so that a slow spell touches them all."""
    results = {key: collections.defaultdict(list) for key in keys}
    with contextlib.closing(Sandbox()) as sandbox:
        site = Site(sandbox)
        for number in range(1, rounds + 1):
            for key in keys:
                figures = dict(plan.measure(site, key))
                for name, value in figures.items():
                    results[key][name].append(value)
                print(f"Round {number}, {key}: {_show(figures)}", file=sys.stderr)
    return results


def _show(figures):
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


if __name__ == "__main__":
    main()
