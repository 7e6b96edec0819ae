"""All that the judge is told about a run. Times are on the monotonic clock."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.messages import Status

_LONGEST_BACKOFF = 5
_TIME_TO_RENEW = 2


class Update(NamedTuple):
    """A status, as the scheduler took it from its queue."""

    status: Status
    instance: str
    start_time: str | None = None
    """Tells one run of an instance from the next. A job heartbeat has none."""
    at: float = 0
    sent_at: float = 0


class Incident(NamedTuple):
    fault: str
    began: float
    ended: float
    without_redis: tuple[str, ...] = ()
    killed: tuple[str, ...] = ()
    without_broker: tuple[str, ...] = ()
    interrupted: tuple[str, ...] = ()
    """Told to stop, or cut off from the broker for a moment. All four hold names of workers."""
    is_redis_failover: bool = False

    @property
    def victims(self):
        return {*self.without_redis, *self.killed, *self.without_broker, *self.interrupted}

    @property
    def recovered_at(self):
        """A worker doubles its pause between tries, so it notices a long outage's end later."""
        return self.ended + min(self.ended - self.began, _LONGEST_BACKOFF) + _TIME_TO_RENEW


class Sample(NamedTuple):
    """Of the far worker and its template together."""

    at: float
    megabytes: float
    descriptors: int


@dataclass
class Case:
    """One job, with its runs from the journal and its messages from the scheduler's queues."""

    job: object
    runs: list = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    is_dead_lettered: bool = False
    dispatched_at: float = 0
    cancelled_at: float | None = None
    """Of a job that was cancelled once, during its wait."""

    @property
    def status(self):
        """As the dashboard shows it: the scheduler keeps whatever arrives last."""
        return self.updates[-1].status if self.updates else None

    @property
    def has_ended(self):
        return self.status not in (None, Status.RUNNING)


@dataclass
class Evidence:
    cases: list[Case]
    incidents: list[Incident]
    samples: list[Sample]
    """The first and the last are taken at rest."""
    messages_left: int = 0
    processes_left: list[str] = field(default_factory=list)
    bad_exits: list[str] = field(default_factory=list)
    optional_connections: int = 0
    """How many connections to the broker a worker at rest may or may not have."""
