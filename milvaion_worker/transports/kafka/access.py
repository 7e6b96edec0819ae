"""Whether the topics exist, and this user may use them and the group."""

import functools
from collections.abc import Callable, Collection
from contextlib import closing

from confluent_kafka import KafkaError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.interface import Console
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.permissions import require_permissions
from milvaion_worker.transports.kafka.threads import CallThread
from milvaion_worker.transports.kafka.topics import Topics


class Access:
    def __init__(
        self,
        options: KafkaOptions,
        topics: Topics,
        calls: CallThread,
        console: Console,
        on_change: Callable[[], None],
    ) -> None:
        self.refusal = ""
        """Why the worker could not take a job or report it."""
        self._options = options
        self._topics = topics
        self._calls = calls
        self._console = console
        self._on_change = on_change
        self._denials = 0
        self._logged_refusal = ""

    def note_denial(self, error: KafkaError) -> None:
        """It counts at once, since many short jobs could start before the next check ends."""
        self._denials += 1
        self._set(self.refusal or f"Kafka denied a request: {error.str()}")

    async def check(self, existing: Collection[str], *, is_starting: bool) -> None:
        """Creates missing topics. Raises `ConfigurationError` only at the start."""
        if not (is_starting or self.refusal) and set(self._topics.all) <= set(existing):
            return
        denials = self._denials
        try:
            await self._calls.run(functools.partial(self._prepare, existing))
        except ConfigurationError as problem:
            if is_starting:
                raise
            self._set(str(problem))
            if self.refusal != self._logged_refusal:
                self._console.error("Taking no jobs until this is put right: %s", problem)
            self._logged_refusal = self.refusal
            return
        if denials == self._denials:  # Or else the answer may be out of date already.
            self._set("")
            if self._logged_refusal:
                self._console.info("Kafka grants all that the worker needs again")
            self._logged_refusal = ""

    def _prepare(self, existing: Collection[str]) -> None:
        missing = self._topics.to_create(existing)
        with closing(Admin(self._options)) as admin:
            admin.create_topics(missing)
            require_permissions(admin, self._topics, self._topics.all)

    def _set(self, refusal: str) -> None:
        self.refusal = refusal
        self._on_change()
