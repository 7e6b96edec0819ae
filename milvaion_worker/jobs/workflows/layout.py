"""Where the dashboard draws each step: in rows from the top, each near its parents."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

_COLUMN, _ROW = 320, 180
"""In pixels."""


def positions_of(parents_of: Mapping[str, Sequence[str]]) -> dict[str, tuple[int, int]]:
    """`parents_of` has each node after its parents."""
    levels: dict[str, int] = {}
    rows: dict[int, list[str]] = defaultdict(list)
    for name, parents in parents_of.items():
        levels[name] = max((levels[parent] + 1 for parent in parents), default=0)
        rows[levels[name]].append(name)

    xs: dict[str, float] = {}
    for level in sorted(rows):
        wanted_xs = {
            name: _mean([xs[parent] for parent in parents_of[name]] or [0]) for name in rows[level]
        }
        xs |= _spaced(wanted_xs)
    left = min(xs.values(), default=0)
    return {name: (round(xs[name] - left), levels[name] * _ROW) for name in parents_of}


def _spaced(wanted_xs: dict[str, float]) -> dict[str, float]:
    """Move nodes apart that are too close, and keep the middle of the row where it was."""
    xs, free_from = {}, -float("inf")
    for name in sorted(wanted_xs, key=wanted_xs.__getitem__):
        xs[name] = max(wanted_xs[name], free_from)
        free_from = xs[name] + _COLUMN
    shift = _mean(xs.values()) - _mean(wanted_xs.values())
    return {name: x - shift for name, x in xs.items()}


def _mean(numbers: Collection[float]) -> float:
    return sum(numbers) / len(numbers)
