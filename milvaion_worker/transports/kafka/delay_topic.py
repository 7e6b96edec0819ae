"""The topic in which jobs wait once an instance holds too many, with a partition for each hop.

A wait stays in the retry topic while there is room for it, since the other SDKs and the first
release read only that topic.
"""

import time
from collections.abc import Collection

from confluent_kafka import Message

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.transports.hops import HOPS, allowed_hops
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.topics import Topics

_TIME_TO_MOVE = 0.3
"""The last hop ends this long before the due time, so the record can reach the retry topic."""


def choose_partition(message: JobMessage, not_before: float, options: WorkerOptions) -> int | None:
    """The partition of the job's next hop. `None` if too little of the wait is left for one."""
    time_left = _time_left_for_hops(not_before)
    hops = (hop for hop in allowed_hops(message, options) if hop <= time_left)
    return next(map(HOPS.index, hops), None)


def is_worth_a_hop(not_before: float) -> bool:
    return _time_left_for_hops(not_before) >= HOPS[0]


def end_of_hop(record: Message, not_before: float) -> float:
    length = HOPS[min(record.partition() or 0, len(HOPS) - 1)]
    return min(record.timestamp()[1] / 1000 + length, not_before - _TIME_TO_MOVE)


def prepare(
    admin: Admin, topics: Topics, listed: Collection[str], *, validate_only: bool = False
) -> None:
    """Create the topic if it is missing. Raises `ConfigurationError` if it cannot be used."""
    name = topics.delay
    if name not in listed and not admin.hidden_topics([name]):
        if not topics.may_create:
            raise ConfigurationError(
                f"Kafka lacks the topic {name}. Create it with {len(HOPS)} partitions, or turn on "
                "auto_create_topics (MILVAION_KAFKA_AUTO_CREATE_TOPICS)."
            )
        admin.create_topics([name], partitions=len(HOPS), validate_only=validate_only)
        if validate_only:
            return
    operations = admin.operations_on_topics([name])[name]
    if operations is not None and not {"READ", "WRITE"} <= operations:
        raise ConfigurationError(
            f"This Kafka user lacks Read or Write on the topic {name}. Add those ACLs, and Create "
            "if the topic does not exist."
        )
    if (partitions := admin.count_partitions(name)) < len(HOPS):
        raise ConfigurationError(
            f"The topic {name} has {partitions} partition(s). Give it {len(HOPS)}."
        )


def _time_left_for_hops(not_before: float) -> float:
    return not_before - time.time() - _TIME_TO_MOVE
