"""Produces records in order, and until the broker has acknowledged them."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.errors import is_denial, is_fatal, is_fault_of_record
from milvaion_worker.transports.kafka.statistics import NO_BROKERS, Statistics
from milvaion_worker.transports.kafka.threads import call_in_loop, start_thread

_POLL_TIMEOUT = 0.1
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0
_PAUSE_BETWEEN_CLIENTS = 1.0

BY_KEY = -1
"""In place of a partition's number, it leaves the choice to the partitioner."""

RecordHeaders = Sequence[tuple[str, Any]]


class Record(NamedTuple):
    topic: str
    key: str | bytes | None
    value: bytes | None
    headers: RecordHeaders = ()
    partition: int = BY_KEY


class Overdue(NamedTuple):
    topic: str
    cause: str


class Producer:
    def __init__(
        self,
        options: KafkaOptions,
        logger: Logger,
        on_error: Callable[[KafkaError], None],
        on_overdue_change: Callable[[], None],
    ) -> None:
        self.overdue: dict[asyncio.Future[bool], Overdue] = {}
        """The records being retried because of the broker or the topic, not their own content."""
        self.failure = ""
        """Why the client is broken. Cleared once it is replaced."""
        self.polled_at = time.monotonic()
        """Stops advancing while a callback blocks, and then no delivery report arrives."""
        self._logger = logger
        self._on_error = on_error
        self._on_overdue_change = on_overdue_change
        self._loop = asyncio.get_running_loop()
        own = settings.PRODUCER | {"error_cb": on_error}
        self._new_client = functools.partial(
            settings.make_client, confluent_kafka.Producer, options, own, self._on_statistics
        )
        self._client = self._new_client()
        self._client_lock = threading.Lock()
        """Keeps a record from going to a client that was replaced and emptied."""
        self._warnings: set[str] = set()
        """The warnings logged since a record was last delivered, so that none is repeated."""
        self._reports: list[Callable[[], None]] = []
        """Delivery reports, which the polling thread collects and hands to the loop together."""
        self._is_closed = False
        self._ended: Future[None] = Future()
        start_thread("producer", self._poll)

    def list_topics(self, timeout: float) -> set[str]:
        """Blocks."""
        return set(self._client.list_topics(timeout=timeout).topics)

    def send(self, record: Record, *, once: bool = False) -> asyncio.Future[bool]:
        sent: asyncio.Future[bool] = self._loop.create_future()
        self._produce(record, sent, None if once else _FIRST_PAUSE)
        return sent

    def purge_if_cancelled(self, sent: asyncio.Future[bool]) -> None:
        """librdkafka cannot drop one record alone, so the others are produced again.

        Records in flight stay, since the broker may store them and would then have them twice.
        """
        if sent.cancelled() and not self._is_closed:
            with self._client_lock, suppress(KafkaException):  # A broken client is purged anyway.
                self._client.purge(in_flight=False, blocking=False)

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.shield(asyncio.wrap_future(self._ended))

    def _produce(self, record: Record, sent: asyncio.Future[bool], pause: float | None) -> None:
        if sent.done() or self._is_closed:
            return
        on_report = functools.partial(self._on_report, record, sent, pause)

        def on_delivery(error: KafkaError | None, _record: object) -> None:
            self._reports.append(functools.partial(on_report, error))

        try:
            with self._client_lock:
                self._client.produce(
                    record.topic,
                    record.value,
                    record.key,
                    partition=record.partition,
                    headers=list(record.headers),
                    on_delivery=on_delivery,
                )
        except BufferError:
            on_report(KafkaError(KafkaError._QUEUE_FULL))
        except KafkaException as refusal:
            on_report(refusal.args[0])

    def _on_report(
        self,
        record: Record,
        sent: asyncio.Future[bool],
        pause: float | None,
        error: KafkaError | None,
    ) -> None:
        if not error:
            self._warnings.clear()
        elif not is_fatal(error):
            self._on_error(error)
        # A positive code is the broker's own refusal, not an outage.
        if error and error.code() > 0:
            self._logger.error("Kafka refused a record for %s: %s", record.topic, error.str())
        if error and pause:
            self._note_overdue(record, sent, error)
            # librdkafka has already waited out its own timeout.
            if error.code() == KafkaError._MSG_TIMED_OUT:
                pause = _FIRST_PAUSE
            longer = min(2 * pause, _LONGEST_PAUSE)
            self._loop.call_later(pause, self._produce, record, sent, longer)
        elif not sent.done():
            sent.set_result(error is None)

    def _note_overdue(self, record: Record, sent: asyncio.Future[bool], error: KafkaError) -> None:
        if is_fault_of_record(error):
            self._forget_overdue(sent)
            return
        if sent not in self.overdue:
            sent.add_done_callback(self._forget_overdue)
        self.overdue[sent] = Overdue(record.topic, error.str())
        self._on_overdue_change()

    def _forget_overdue(self, sent: asyncio.Future[bool]) -> None:
        if self.overdue.pop(sent, None):
            self._on_overdue_change()

    def _poll(self) -> None:
        replace_at = 0.0
        while not self._is_closed:
            self.polled_at = time.monotonic()
            try:
                self._take_reports(self._client)
            except KafkaException as fatal:
                # The idempotent producer can fall out of sequence with a broker that has restarted.
                self.failure = fatal.args[0].str()
                if is_denial(fatal.args[0]):
                    self._on_error(fatal.args[0])
            except Exception:
                self._logger.exception("A callback of the Kafka producer failed")
            if self.failure and time.monotonic() >= replace_at:
                replace_at = time.monotonic() + _PAUSE_BETWEEN_CLIENTS
                self._replace_client()
        del self._client  # Dropping the client ends its threads.
        self._ended.set_result(None)

    def _take_reports(self, client: confluent_kafka.Producer) -> None:
        try:
            client.poll(_POLL_TIMEOUT)
        finally:
            reports, self._reports = self._reports, []
            if reports:
                call_in_loop(self._loop, self._schedule_reports, reports)

    def _schedule_reports(self, reports: list[Callable[[], None]]) -> None:
        for report in reports:
            self._loop.call_soon(report)

    def _on_statistics(self, statistics: Statistics) -> None:
        if not statistics.has_brokers:
            self.failure = NO_BROKERS

    def _replace_client(self) -> None:
        self._warn(f"Replacing the Kafka producer: {self.failure}")
        try:
            client = self._new_client()
        except (OSError, ConfigurationError) as error:
            self._warn(f"Replacing the Kafka producer: {error}")
            return
        with self._client_lock:
            broken, self._client = self._client, client
        broken.purge()
        while len(broken):  # Polling fails the purged records, so that they are produced again.
            with suppress(KafkaException):
                self._take_reports(broken)
        self.failure = ""

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._logger.warning("%s", text)
