"""Milvaion's cron dialect: six fields with seconds first, where both day fields must match."""

import calendar
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from cronsim import CronSim

_MACROS = {
    "@EVERY_SECOND": "* * * * * *",
    "@EVERY_MINUTE": "0 * * * * *",
    "@HOURLY": "0 0 * * * *",
    "@DAILY": "0 0 0 * * *",
    "@MIDNIGHT": "0 0 0 * * *",
    "@WEEKLY": "0 0 0 * * 0",
    "@MONTHLY": "0 0 0 1 * *",
    "@YEARLY": "0 0 0 1 1 *",
    "@ANNUALLY": "0 0 0 1 1 *",
}
_FIELDS = {
    "second": range(60),
    "minute": range(60),
    "hour": range(24),
    "day of month": range(1, 32),
    "month": range(1, 13),
    "day of week": range(8),
}
_NAMES = {
    "month": "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC",
    "day of week": "SUN MON TUE WED THU FRI SAT",
}
_TERM = re.compile(r"(?:\*|([0-9]+)(?:-([0-9]+))?)(?:/([0-9]+))?")
_SPECIAL_DAY = re.compile(r"L(?:-(30|[12]?[0-9]))?W?|(3[01]|[12][0-9]|0?[1-9])W")
_SPECIAL_WEEKDAY = re.compile(r"[0-7](L|#[1-5])")
_REFUSED_BY_MILVAION = {
    r"[*?].*,|,.*[*?]": "Milvaion takes no * or ? in a list. Write {first}-{last} in its place",
    r"[/#][A-Z]": "Milvaion takes only a number after / or #, not a name",
    r"[0-9]{3}": "Milvaion takes no number with more than two digits",
}
"""Other cron dialects accept these patterns, so the general error would not show what is wrong."""
_LONGEST_EXPRESSION = 100
_YEARS_SEARCHED = 40
"""The longest wait for a date to fall on the same weekday again."""
_SECOND = timedelta(seconds=1)


class Cron:
    """Takes five fields too. Raises `ValueError` for what Milvaion would refuse or misread."""

    def __init__(self, text: str) -> None:
        fields = _MACROS.get(text.strip().upper(), text.upper()).split()
        if len(fields) == 5:
            _refuse_either_day(fields)
            fields.insert(0, "0")
        if len(fields) != 6:
            raise ValueError(
                f"it has {len(fields)} field(s). Write five, as in '30 6 * * MON', "
                "or six with the seconds first"
            )
        self.expression = " ".join(fields)
        if len(self.expression) > _LONGEST_EXPRESSION:
            raise ValueError(f"it is longer than Milvaion's {_LONGEST_EXPRESSION} characters")
        *clock, self._day, self._month, self._weekday = map(_expand_field, _FIELDS, fields)
        self._clock = " ".join(clock)
        if not any(self.times_after(datetime.now(UTC), UTC)):
            raise ValueError("no date matches it")

    def times_after(self, moment: datetime, zone: tzinfo) -> Iterator[datetime]:
        """A time that daylight saving skips does not run, and one that it repeats runs once."""
        start = moment.astimezone(zone).replace(tzinfo=None, fold=0)
        for day in self._days_from(start.date()):
            times = CronSim(f"{self._clock} * * *", max(start, _second_before(day)))
            while (wall_time := next(times)).date() == day:
                due = wall_time.replace(tzinfo=zone).astimezone(UTC)
                if due > moment and due.astimezone(zone).replace(tzinfo=None) == wall_time:
                    yield due.astimezone(zone)

    def _days_from(self, first: date) -> Iterator[date]:
        # Filter the day of month separately: like Unix, cronsim matches either day field.
        midnights = CronSim(f"0 0 0 * {self._month} {self._weekday}", _second_before(first))
        near = itertools.takewhile(lambda day: day.year <= first.year + _YEARS_SEARCHED, midnights)
        return filter(self._is_day_of_month, map(datetime.date, near))

    def _is_day_of_month(self, day: date) -> bool:
        if not (special := _SPECIAL_DAY.fullmatch(self._day)):
            return str(day.day) in self._day.split(",")
        last = calendar.monthrange(day.year, day.month)[1]
        wanted = int(special[2]) if special[2] else last - int(special[1] or 0)
        if not (1 <= wanted <= last and self._day.endswith("W")):
            return day.day == wanted
        weekdays = [n for n in range(1, last + 1) if day.replace(day=n).weekday() < 5]
        return day.day == min(weekdays, key=lambda number: abs(number - wanted))


def _refuse_either_day(fields: list[str]) -> None:
    minute, hour, day, month, weekday = fields
    if not {day, weekday} & {"*", "?"}:
        raise ValueError(
            "it sets both day fields. Unix cron runs when either matches, and Milvaion only when "
            f"both do. For either, declare '{minute} {hour} {day} {month} *' and "
            f"'{minute} {hour} * {month} {weekday}'. For both, write '0 {' '.join(fields)}'"
        )


def _expand_field(name: str, text: str) -> str:
    """Expand a field to a list of numbers. cronsim knows neither `?` nor a range such as `22-2`."""
    first, last = _FIELDS[name][0], _FIELDS[name][-1]
    for pattern, cause in _REFUSED_BY_MILVAION.items():
        if re.search(pattern, text):
            raise ValueError(
                f"its {name} cannot be {text!r}. {cause.format(first=first, last=last)}"
            )
    field = text.replace("?", "*")
    for number, word in enumerate(_NAMES.get(name, "").split(), first):
        field = re.sub(rf"(?<![0-9]){word}(?![0-9])", str(number), field)
    special = {"day of month": _SPECIAL_DAY, "day of week": _SPECIAL_WEEKDAY}.get(name)
    if special and special.fullmatch(field):
        return field
    try:
        return ",".join(str(n) for term in field.split(",") for n in _values(name, term))
    except ValueError:
        raise ValueError(
            f"its {name} cannot be {text!r}. Use *, numbers from {first} to {last}, "
            f"ranges, lists, and steps up to {last}"
        ) from None


def _values(name: str, term: str) -> list[int]:
    allowed, parts = list(_FIELDS[name]), _TERM.fullmatch(term)
    if not parts or not 1 <= (step := int(parts[3] or 1)) <= allowed[-1]:
        raise ValueError
    start = allowed.index(int(parts[1] or allowed[0]))
    is_open = parts[1] is None or parts[3]
    end = allowed.index(int(parts[2] or (allowed[-1] if is_open else parts[1])))
    if start <= end:
        return allowed[start : end + 1 : step]
    is_sunday_twice = name == "day of week"
    return (allowed[start : len(allowed) - is_sunday_twice] + allowed[: end + 1])[::step]


def _second_before(day: date) -> datetime:
    return datetime.combine(day, time()) - _SECOND
