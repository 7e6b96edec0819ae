"""Whether the topics exist, and this user may use them and the group."""

import functools
import time
from collections.abc import Callable, Collection
from contextlib import closing

from confluent_kafka import KafkaError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.hops import WITHOUT_DELAYS
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.kafka import delay_topic
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.permissions import require_permissions
from milvaion_worker.transports.kafka.settings import stall_timeout
from milvaion_worker.transports.kafka.threads import CallThread
from milvaion_worker.transports.kafka.topics import Topics


class Access:
    def __init__(
        self,
        options: KafkaOptions,
        topics: Topics,
        calls: CallThread,
        logger: Logger,
        on_change: Callable[[], None],
    ) -> None:
        self.refusal = ""
        """Why the worker could not take a job or report it."""
        self.uses_delay_topic = False
        """Decided at the start. From then on, the topic is needed like any other."""
        self._options = options
        self._topics = topics
        self._calls = calls
        self._logger = logger
        self._on_change = on_change
        self._has_warned = False
        self._denials = 0
        self._denied_until = 0.0
        """No check before this time lifts a denial, or the group could rebalance every second."""

    def note_denial(self, error: KafkaError) -> None:
        """Stop taking jobs now, since many short ones could start before the next check ends."""
        self._denials += 1
        if not self.refusal:
            self._denied_until = time.monotonic() + stall_timeout(self._options)
            self._set_refusal(f"Kafka denied a request: {error.str()}")

    async def check(self, existing: Collection[str], *, is_starting: bool) -> None:
        """Creates missing topics. Raises `ConfigurationError` only at the start."""
        lacks_delay_topic = self.uses_delay_topic and self._topics.delay not in existing
        if not (
            is_starting or self.refusal or lacks_delay_topic or self._topics.other_than(existing)
        ):
            return
        denials = self._denials
        try:
            await self._calls.run(functools.partial(self._prepare, existing, is_starting))
        except ConfigurationError as problem:
            if is_starting:
                raise
            self._denied_until = 0.0
            self._set_refusal(str(problem))
            return
        is_up_to_date = denials == self._denials
        if is_up_to_date and time.monotonic() >= self._denied_until:
            self._set_refusal("")

    def _prepare(self, listed: Collection[str], is_starting: bool) -> None:
        with closing(Admin(self._options)) as admin:
            known = [*listed, *admin.hidden_topics(self._topics.other_than(listed))]
            require_permissions(admin, self._topics, known)
            if missing := self._topics.to_create(known):
                admin.create_topics(missing)
                require_permissions(admin, self._topics, self._topics.all)
            if self.uses_delay_topic:
                delay_topic.prepare(admin, self._topics, listed)
            elif is_starting and not self._has_warned:
                self._try_delay_topic(admin, listed)

    def _try_delay_topic(self, admin: Admin, listed: Collection[str]) -> None:
        try:
            delay_topic.prepare(admin, self._topics, listed)
        except ConfigurationError as problem:
            self._has_warned = True
            self._logger.warning("%s Until then and a restart, %s.", problem, WITHOUT_DELAYS)
        else:
            self.uses_delay_topic = True

    def _set_refusal(self, refusal: str) -> None:
        if refusal == self.refusal:
            return
        if refusal:
            self._logger.error("Taking no jobs until this is put right: %s", refusal)
        else:
            self._logger.info("Taking jobs again, since Kafka names no missing permission")
        self.refusal = refusal
        self._on_change()
