"""The names of queues, channels and keys, which others must derive in the same way."""

import re

DEFAULT_REDIS_KEY_PREFIX = "Milvaion:JobScheduler:"

_HASH_TAG = re.compile(r"[^{]*\{[^}]+\}")
"""Redis Cluster hashes only what is between a key's first { and the next }, if there is any."""

PLACEHOLDER_ID = "local"
"""The worker id that `try` and `dev` give an app that has none."""


def routing_pattern(worker_id: str, job_name: str) -> str:
    return f"{worker_id.lower()}.{_stem(job_name)}.*"


def consumer_id(job_name: str) -> str:
    return f"{_stem(job_name)}-consumer"


def job_queue(pattern: str) -> str:
    return "scheduled_jobs_queue." + pattern.replace("*", "wildcard").replace("#", "all")


def cancellation_channel(key_prefix: str) -> str:
    return f"{key_prefix}cancellation_channel"


def announcement_channel(key_prefix: str, worker_id: str) -> str:
    """Where an instance tells the others that a limit has a free place."""
    return f"{coordination_prefix(key_prefix, worker_id)}announcements"


def coordination_prefix(key_prefix: str, worker_id: str, *, is_cluster: bool = False) -> str:
    """The prefix of this SDK's own Redis keys, which must stay the same across releases.

    On a Redis Cluster it has a hash tag, so that one script can use any of a worker's keys.
    """
    plain = f"{key_prefix}python:{worker_id}:"
    if not is_cluster or _HASH_TAG.match(plain):
        return plain
    # A user's permissions may cover only the keys that start with the key prefix.
    tagged = f"{key_prefix}python:{{{worker_id}}}:"
    return tagged if _HASH_TAG.match(tagged) else f"{{{worker_id}}}{plain}"


def _stem(job_name: str) -> str:
    return job_name.lower().removesuffix("job")
