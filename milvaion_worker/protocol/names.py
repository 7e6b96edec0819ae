"""The names of queues, channels and keys, which others must derive in the same way."""

DEFAULT_REDIS_KEY_PREFIX = "Milvaion:JobScheduler:"


def routing_pattern(worker_id: str, job_name: str) -> str:
    return f"{worker_id.lower()}.{_stem(job_name)}.*"


def consumer_id(job_name: str) -> str:
    return f"{_stem(job_name)}-consumer"


def job_queue(pattern: str) -> str:
    return "scheduled_jobs_queue." + pattern.replace("*", "wildcard").replace("#", "all")


def cancellation_channel(key_prefix: str) -> str:
    return f"{key_prefix}cancellation_channel"


def coordination_prefix(key_prefix: str, worker_id: str) -> str:
    """The prefix of this SDK's own Redis keys, which must stay the same across releases."""
    return f"{key_prefix}python:{worker_id}:"


def _stem(job_name: str) -> str:
    return job_name.lower().removesuffix("job")
