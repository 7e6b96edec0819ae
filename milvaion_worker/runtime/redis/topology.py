"""Which Redis servers an instance has to talk to."""

from enum import Enum, auto
from math import inf
from typing import NamedTuple

from milvaion_worker.runtime.redis.connection import Address


class Mode(Enum):
    STANDALONE = auto()
    SENTINEL = auto()
    CLUSTER = auto()


class Topology(NamedTuple):
    """An address of `None` stands for the server that `redis_url` names."""

    mode: Mode
    master: Address | None
    """The server that holds all of the worker's keys."""
    subscribe_at: tuple[Address | None, ...]
    """Each of these passes on every cancel, so one can fail or change its role at no loss."""
    refresh_interval: float = inf


STANDALONE = Topology(Mode.STANDALONE, master=None, subscribe_at=(None,))
