"""The condition under which a step runs."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from milvaion_worker.jobs.workflows.refusals import refusal

if TYPE_CHECKING:
    from milvaion_worker.jobs.workflows.fields import Field

MOST_COMPARISONS = 200
"""Of a condition once it is multiplied out, since the server of May 2026 has no parentheses."""

PARENTHESES = "Put each comparison in parentheses: (a['x'] > 1) & (a['y'] == 2)."


@dataclass(frozen=True, eq=False)
class Comparison:
    field: "Field"
    operator: str
    constant: object
    literal: str
    """The constant, as Milvaion's expressions spell it."""

    def __repr__(self) -> str:
        return f"{self.field!r} {self.operator} {self.literal}"


class Condition:
    """Comparisons of steps' results with constants, joined by `&` and `|`."""

    def __init__(self, *groups: tuple[Comparison, ...]) -> None:
        self._groups = groups
        """The condition is true if each group has a comparison that is true."""

    def __and__(self, other: "Condition") -> "Condition":
        _check_size(self._size + _checked(other)._size)
        return Condition(*self._groups, *other._groups)

    def __or__(self, other: "Condition") -> "Condition":
        _check_size(self._size * len(_checked(other)._groups) + other._size * len(self._groups))
        return Condition(*(a + b for a, b in itertools.product(self._groups, other._groups)))

    def __rand__(self, other: Any) -> "Condition":
        return _checked(other)

    __ror__ = __rand__

    def __bool__(self) -> NoReturn:
        raise refusal(
            "use a condition as true or false",
            "It has no value until the workflow runs, so `and`, `or`, `not`, `if`, `in` and "
            "`1 < x < 5` cannot take it. Join comparisons with & and |, and pass them as when=. "
            + PARENTHESES,
        )

    def __format__(self, _spec: str) -> NoReturn:
        raise refusal("format a condition", "It has no value yet. Pass it to a step as when=.")

    def __invert__(self) -> NoReturn:
        raise refusal("negate a condition", "Milvaion has no negation. Write its opposite.")

    def __repr__(self) -> str:
        texts = [" or ".join(map(repr, group)) for group in self._groups]
        if len(texts) > 1:
            texts = [
                f"({t})" if len(g) > 1 else t for t, g in zip(texts, self._groups, strict=True)
            ]
        return " and ".join(texts)

    @property
    def _comparisons(self) -> list[Comparison]:
        return [comparison for group in self._groups for comparison in group]

    @property
    def _size(self) -> int:
        return sum(map(len, self._groups))


def _checked(other: object) -> Condition:
    if not isinstance(other, Condition):
        raise refusal("join conditions", f"& and | take a comparison on each side. {PARENTHESES}")
    return other


def _check_size(comparisons: int) -> None:
    if comparisons > MOST_COMPARISONS:
        raise refusal(
            "join conditions",
            f"Multiplied out, they have {comparisons:,} comparisons, where the limit is "
            f"{MOST_COMPARISONS}. Let a job decide, and compare a boolean of its result.",
        )
