"""Intervals as cron expressions. Milvaion has no other kind of schedule."""

import re
from datetime import timedelta

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TEXT = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([smhdSHD])\s*")
# A cron step restarts each minute, hour or day, so it is regular only if it divides that unit.
_EXPRESSIONS = {
    **{n: f"*/{n} * * * * *" for n in range(1, 60) if 60 % n == 0},
    **{n * 60: f"0 */{n} * * * *" for n in range(1, 60) if 60 % n == 0},
    **{n * 3600: f"0 0 */{n} * * *" for n in range(1, 24) if 24 % n == 0},
    86400: "0 0 0 * * *",
}


def cron_for_interval(interval: timedelta | float | str) -> str:
    """Raises `ValueError`, with the nearest intervals that work."""
    length = seconds_in(interval)
    if length in _EXPRESSIONS:
        return _EXPRESSIONS[int(length)]
    below = [n for n in _EXPRESSIONS if n < length][-1:]
    above = [n for n in _EXPRESSIONS if n > length][:1]
    raise ValueError(
        "Milvaion runs only seconds that divide a minute, minutes that divide an hour, and hours "
        "that divide a day. "
        f"Use {' or '.join(map(_format_interval, below + above))}, or a cron expression"
    )


def seconds_in(interval: object) -> float:
    if isinstance(interval, timedelta):
        return interval.total_seconds()
    if isinstance(interval, int | float) and not isinstance(interval, bool):
        return interval
    if isinstance(interval, str) and (parts := _TEXT.fullmatch(interval)):
        return round(float(parts[1]) * _UNIT_SECONDS[parts[2].lower()], 6)
    raise ValueError("it must be a timedelta, or a number with s, m, h or d, such as '10m'")


def _format_interval(length: int) -> str:
    return next(f"'{length // n}{unit}'" for unit, n in _UNIT_SECONDS.items() if length % n == 0)
