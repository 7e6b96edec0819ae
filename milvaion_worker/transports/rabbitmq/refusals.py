"""Puts RabbitMQ's refusals in the words of our options, with what to change."""

import re

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.protocol import names

_EXISTING_TYPE = re.compile(r"'x-queue-type'.* but current is (?:none|(?:the value )?'(\w+)')")
_JOB_QUEUE = f"for queue '{names.job_queue('')}"


def existing_queue_type(refusal: Exception) -> str | None:
    """The type that a queue really has, if that is why its declaration was refused."""
    found = _EXISTING_TYPE.search(str(refusal))
    return (found[1] or "classic") if found else None


def is_queue_down(not_found: Exception) -> bool:
    """RabbitMQ says NOT_FOUND also of a queue that exists, while its node is down."""
    return "NOT_FOUND - no " not in str(not_found)


def explain_denial(refusal: Exception) -> ConfigurationError:
    return ConfigurationError(
        f"RabbitMQ denied access ({refusal}). Give the user in rabbitmq_url "
        "(MILVAION_RABBITMQ_URL) the configure, write and read permissions on its vhost."
    )


def explain_mismatch(refusal: Exception, queue_type: str) -> ConfigurationError:
    existing = existing_queue_type(refusal)
    if existing not in ("classic", "quorum"):
        text = (
            f"A queue or exchange has other settings than Milvaion's ({refusal}). "
            "Delete it once it is empty, or set those settings by a policy."
        )
    elif _JOB_QUEUE in str(refusal):
        # The scheduler's queues are declared first, so they have matched.
        text = (
            f"A job's queue is {existing}, unlike the scheduler's queues ({refusal}). "
            "Delete that queue once it is empty, and the worker will create it anew."
        )
    elif existing == queue_type:
        text = (
            f"The queues are {existing}, but the vhost's default queue type is not, and Milvaion "
            f"names no type when it declares a classic queue ({refusal}). Set the vhost's default "
            "queue type to classic, or delete the queues once they are empty."
        )
    else:
        text = (
            f"queue_type is {queue_type!r}, but RabbitMQ has {existing} queues ({refusal}). "
            f"Set queue_type (MILVAION_RABBITMQ_QUEUE_TYPE) to {existing!r}. It must agree with "
            "the scheduler's MilvaionConfig:RabbitMQ:QueueType."
        )
    return ConfigurationError(text)
