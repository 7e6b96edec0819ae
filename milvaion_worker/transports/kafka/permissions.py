"""The permissions that a worker needs, compared with those that the cluster says it has."""

from collections.abc import Collection
from typing import NamedTuple

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.topics import Topics


class Permissions(NamedTuple):
    """The caveats for a user who has every essential permission."""

    unknown: list[str]
    """The topics, and the group, about which the cluster did not tell."""
    may_requeue: bool
    """Write on the job topic. Without it, an interrupted job stays uncommitted and still reruns."""


def require_permissions(admin: Admin, topics: Topics, existing: Collection[str]) -> Permissions:
    """Blocks. Raises `ConfigurationError` if the user could not take a job or report it."""
    on_topics = admin.operations_on_topics([name for name in topics.all if name in existing])
    granted = {f"the topic {name}": on_topics.get(name) for name in topics.all}
    granted[group := f"the group {topics.group}"] = admin.operations_on_group(topics.group)
    needed = {
        "Read": [group, f"the topic {topics.jobs}", f"the topic {topics.retries}"],
        "Write": [f"the topic {name}" for name in (topics.retries, *topics.of_stream.values())],
    }

    def lacks(operation: str, resource: str) -> bool:
        operations = granted[resource]
        return operations is not None and operation.upper() not in operations

    lacking = [
        f"{operation} on {', '.join(denied)}"
        for operation, resources in needed.items()
        if (denied := [resource for resource in resources if lacks(operation, resource)])
    ]
    if lacking:
        raise ConfigurationError(
            f"This Kafka user lacks {', and '.join(lacking)}. Add those ACLs, since the worker "
            "could not take and report jobs without them."
        )
    unknown = [resource for resource, operations in granted.items() if operations is None]
    return Permissions(unknown, may_requeue=not lacks("Write", f"the topic {topics.jobs}"))
