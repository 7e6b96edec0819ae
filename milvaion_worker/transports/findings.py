"""What `milvaion-worker check` learns about a service."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "fail"]
    subject: str
    text: str
    """What was seen and, unless all is well, what to do."""
