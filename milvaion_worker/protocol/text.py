"""Text, times and values in the only forms that the scheduler and its database accept."""

import functools
import re
from datetime import UTC, datetime
from typing import Annotated, Any

Moment = Annotated[datetime, "bound at import"]
"""For a field that msgspec decodes. Python 3.14 evaluates an annotation at its first use, and in a
test that uses freezegun, the name `datetime` then stands for a class that msgspec does not know."""

# A NUL or a lone surrogate in a status or a log line can jam an older scheduler for every worker.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CUT = "\n[... cut ...]\n"


def clean(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD."""
    return _UNSTORABLE.sub("\ufffd", text)


def clean_value(value: Any, depth: float = float("inf")) -> Any:
    """Clean every key and string of a JSON value, and cut it off below `depth` levels."""
    if isinstance(value, str):
        return clean(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth <= 0:
        return "[nested too deeply]"
    if isinstance(value, dict):
        return {clean(key): clean_value(item, depth - 1) for key, item in value.items()}
    return [clean_value(item, depth - 1) for item in value]


def shorten(text: str, limit: int) -> str:
    """Cut out the middle, since an error starts with its message and ends where it was raised."""
    if len(text) <= limit:
        return text
    head = (limit - len(_CUT)) // 2
    return text[:head] + _CUT + text[head + len(_CUT) - limit :]


def utf16_length(text: str) -> int:
    """The length that .NET sees."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def format_time(moment: datetime | float) -> str:
    """Write an aware datetime or a Unix time in UTC, with the literal `Z` that is required."""
    if isinstance(moment, datetime):
        return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    second, microseconds = divmod(round(moment * 1_000_000), 1_000_000)
    return f"{_format_second(second)}.{microseconds // 1000:03}Z"


@functools.lru_cache(maxsize=16)  # Each status has three times, and most are in this second.
def _format_second(unix_time: int) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat().removesuffix("+00:00")


def parse_time(text: object) -> datetime | None:
    """Read one of the scheduler's times. No zone means UTC, and year 1 means none."""
    try:
        moment = datetime.fromisoformat(str(text))
        if moment.year == 1:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
