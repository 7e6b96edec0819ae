"""Creates topics, and asks the cluster what this user may do. Its methods block."""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import ConsumerGroupState, KafkaError, TopicCollection
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka.errors import is_denial, is_transient
from milvaion_worker.transports.kafka.settings import make_client

_ANSWER_TIMEOUT = 10.0
_QUICK_ANSWER_TIMEOUT = 2.0
_TIME_TO_KEEP_ASKING = 3.0
_PAUSE_BETWEEN_TRIES = 0.1
_POLL_INTERVAL = 0.05

Request = Callable[[list[str]], Mapping[str, Future[Any]]]
Operations = frozenset[str] | None
"""Such as READ and WRITE. `None` if the cluster does not tell."""


class Admin:
    def __init__(self, options: KafkaOptions) -> None:
        self._options = options
        self._client = make_client(AdminClient, options, {})

    def close(self) -> None:
        # Dropping the client ends its threads, even if a traceback still holds `self`.
        del self._client

    def create_topics(
        self, names: Collection[str], *, partitions: int | None = None, validate_only: bool = False
    ) -> None:
        options = self._options
        partitions = partitions or options.num_partitions

        def request(names: list[str]) -> Mapping[str, Future[Any]]:
            return self._client.create_topics(
                [NewTopic(n, partitions, options.replication_factor) for n in names],
                validate_only=validate_only,
                request_timeout=_ANSWER_TIMEOUT,
            )

        for name, error in self._ask(request, names, "create").items():
            if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refusal = "would not create" if validate_only else "refused to create the topic"
                raise ConfigurationError(
                    f"Kafka {refusal} {name}: {error.str().rstrip('.')}. Check num_partitions, "
                    "replication_factor and this user's permissions, or create it yourself."
                )

    def hidden_topics(self, unlisted: Collection[str]) -> list[str]:
        """The topics that this user has no access to. Kafka does not say whether they exist."""
        if not unlisted:
            return []
        names = TopicCollection(list(unlisted))
        futures = self._client.describe_topics(names, request_timeout=_ANSWER_TIMEOUT)
        answers = {name: self._wait_for(future) for name, future in futures.items()}
        return [n for n in unlisted if isinstance(answers[n], KafkaError) and is_denial(answers[n])]

    def operations_on_topics(self, names: Collection[str]) -> dict[str, Operations]:
        return {name: _read_operations(topic) for name, topic in self._describe(names).items()}

    def count_partitions(self, name: str) -> int:
        topic = self._describe([name])[name]
        return 0 if isinstance(topic, KafkaError) else len(topic.partitions)

    def operations_on_group(self, name: str) -> Operations:
        return _read_operations(self._describe_group(name))

    def assignor_of_group(self, name: str) -> str:
        """Empty if the group has no members, or if the cluster does not tell."""
        group = self._describe_group(name)
        has_members = not isinstance(group, KafkaError) and group.members
        return str(group.partition_assignor) if has_members else ""

    def is_rebalancing(self, group: str) -> bool:
        """Whether the group's coordinator is known to be waiting for members to rejoin."""
        asked = self._client.describe_consumer_groups(
            [group], request_timeout=_QUICK_ANSWER_TIMEOUT
        )
        if isinstance(answer := self._wait_for(asked[group]), KafkaError):
            return False
        return answer.state is ConsumerGroupState.PREPARING_REBALANCING

    def _describe(self, topics: Collection[str]) -> dict[str, Any]:
        def request(names: list[str]) -> Mapping[str, Future[Any]]:
            return self._client.describe_topics(
                TopicCollection(names),
                include_authorized_operations=True,
                request_timeout=_ANSWER_TIMEOUT,
            )

        return self._ask(request, topics, "describe")

    def _describe_group(self, name: str) -> Any:
        """The group need not exist, and describing it does not disturb its members."""

        def request(names: list[str]) -> Mapping[str, Future[Any]]:
            return self._client.describe_consumer_groups(
                names, include_authorized_operations=True, request_timeout=_ANSWER_TIMEOUT
            )

        return self._ask(request, [name], "describe")[name]

    def _ask(self, request: Request, names: Collection[str], verb: str) -> dict[str, Any]:
        """Each name's result or permanent `KafkaError`.

        Transient errors are retried, and raise `ConnectionError` if they persist.
        """
        answers: dict[str, Any] = {}
        deadline = time.monotonic() + _TIME_TO_KEEP_ASKING
        while unanswered := [name for name in names if name not in answers]:
            for name, future in request(unanswered).items():
                answer = self._wait_for(future)
                if not (isinstance(answer, KafkaError) and is_transient(answer)):
                    answers[name] = answer
                elif time.monotonic() > deadline:
                    raise ConnectionError(f"it did not {verb} {name}: {answer.str()}")
            if len(answers) < len(names):
                time.sleep(_PAUSE_BETWEEN_TRIES)
        return answers

    def _wait_for(self, future: Future[Any]) -> Any:
        """The future's result or `KafkaError`. Older clients call `oauth_cb` only when polled."""
        while wait([future], _POLL_INTERVAL).not_done:
            self._client.poll(0)
        return failure.args[0] if (failure := future.exception()) else future.result()


def _read_operations(answer: Any) -> Operations:
    if isinstance(answer, KafkaError):
        return frozenset() if is_denial(answer) else None
    operations = answer.authorized_operations
    return frozenset(operation.name for operation in operations) if operations else None
