"""The ids of runs, as Milvaion gives them out: they sort by the time of their making."""

import secrets
import time
import uuid
from datetime import UTC, datetime, timedelta

_EPOCH = datetime.fromtimestamp(0, UTC)


class Ids:
    """Makes ids of UUID version 7, each greater than the last even if the clock goes back."""

    def __init__(self) -> None:
        self._last = 0

    def new(self) -> str:
        milliseconds = time.time_ns() // 1_000_000
        self._last = max(self._last + 1, milliseconds << 62 | secrets.randbits(61))
        milliseconds, rest = divmod(self._last, 1 << 62)
        return str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | 2 << 62 | rest))


def time_of(an_id: str) -> datetime:
    return _EPOCH + timedelta(milliseconds=uuid.UUID(an_id).int >> 80)
