"""A job's rate limit and concurrency limit, as users write them."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked

_MOST_PLACES = 100_000
"""Redis keeps an entry for each."""
_DAY = 86_400
_LONGEST_PERIOD = 31 * _DAY
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        _DAY: "d day days",
    }.items()
    for spelling in spellings.split()
}
_RATE = re.compile(r"\s*([0-9]+(?:_[0-9]+)*)\s*(?:/|per)\s*([0-9]*)\s*([a-z]+)\s*", re.IGNORECASE)
_KEY = kinds.matching(
    r"[^.\s]+( [^.\s]+)*(\.[^.\s]+( [^.\s]+)*)*",
    "the name of a field of the job's data, such as 'customer_id' or 'customer.id'",
)


@dataclass(frozen=True)
class Limit:
    """A limit that counts each value of a field apart, or that several jobs share."""

    amount: int | str
    """A number for `concurrency_limit`, and a rate such as `"5/s"` for `rate_limit`."""
    _: KW_ONLY
    key: str | None = None
    """A field of the data, such as `"customer.id"`. Each value has a limit of its own."""
    name: str | None = None
    """Jobs that give the same name share one limit."""

    def __post_init__(self) -> None:
        checked("A limit's key", self.key, _KEY.optional())
        checked("A limit's name", self.name, kinds.TEXT.optional())


class Rate(NamedTuple):
    starts: int
    seconds: int


def read_rate(text: Any) -> Rate:
    """Raises `ValueError` or `TypeError`."""
    found = _RATE.fullmatch(text)
    # An M could as well be a month.
    if not found or found[3] == "M" or not (unit := _UNITS.get(found[3].lower())):
        raise ValueError
    rate = Rate(int(found[1]), int(found[2] or 1) * unit)
    kinds.require(1 <= rate.starts <= _MOST_PLACES and 1 <= rate.seconds <= _LONGEST_PERIOD)
    return rate


def _limit_of(amounts: kinds.Kind) -> kinds.Kind:
    def check(value: Any) -> Limit:
        limit = value if isinstance(value, Limit) else Limit(value)
        amounts.check(limit.amount)
        return limit

    return kinds.Kind(f"{amounts.expected}, or a Limit of one", check, parse=None)


CONCURRENCY_LIMIT = _limit_of(kinds.whole_number(1, _MOST_PLACES))
RATE_LIMIT = _limit_of(
    kinds.Kind(
        f"a rate of 1 to {_MOST_PLACES} starts in a whole number of seconds (s), minutes (m), "
        "hours (h) or days (d) up to 31 days, such as '5/s', '100/m' or '1/2s'",
        read_rate,
    )
)
