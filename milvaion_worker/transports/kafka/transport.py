"""Joins the producer and the group consumers, and watches over the cluster."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger, Receive, Stage
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.access import Access
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.delivery import KafkaDelivery
from milvaion_worker.transports.kafka.dispatcher import RecordDispatcher
from milvaion_worker.transports.kafka.errors import explain, is_denial
from milvaion_worker.transports.kafka.group_consumer import GroupConsumer
from milvaion_worker.transports.kafka.lag_probe import LagProbe
from milvaion_worker.transports.kafka.producer import Producer, Record
from milvaion_worker.transports.kafka.subscription import BLOCKED, TopicSubscription
from milvaion_worker.transports.kafka.threads import CallThread, call_in_loop
from milvaion_worker.transports.kafka.topics import Topics

_ANSWER_TIMEOUT = 2.0
_PAUSE_BETWEEN_CHECKS = 1.0
_TIME_FOR_LOGS = 5.0
_LEAVE_GROUP_AFTER = 2.0
"""A shorter suspension is not worth two rebalances."""
_IDLE_POLL_INTERVAL = 0.1


class KafkaTransport:
    max_message_bytes = 1_000_000
    holds_retries = False
    is_scheduler_remote = True

    def __init__(self, app: App, logger: Logger) -> None:
        options = app.options
        self.connection = ConnectionMonitor("Kafka", ",".join(options.kafka.brokers))
        self._options = options.kafka
        self._logger = logger
        self._loop = asyncio.get_running_loop()
        self._last_error: KafkaError | None = None
        self._needs_check = asyncio.Event()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._topics = Topics(options)
        settings.validate_consumer(options.kafka, self._topics.group)
        self._producer = Producer(options.kafka, logger, self._on_error, self._regulate)
        self._dispatcher = RecordDispatcher(app, self._topics, self._producer, logger)
        self._subscriptions = list(map(self._subscribe, (self._topics.jobs, self._topics.retries)))
        self._subscription_tasks: dict[TopicSubscription, asyncio.Task[None]] = {}
        self._is_suspended = False
        self._leaving: list[asyncio.Task[None]] = []
        self._calls = CallThread()
        self._access = Access(options.kafka, self._topics, self._calls, logger, self._regulate)
        self._lag_probe = LagProbe(options.kafka, self._topics.group)
        self._logs_sent: asyncio.Future[bool] | None = None

    async def serve(self) -> None:
        watching = asyncio.create_task(self.connection.maintain(self._session))
        try:
            ends = (watching, self._ended)
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            watching.cancel()

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        if self._access.uses_delay_topic:
            self._subscriptions.append(self._subscribe(self._topics.delay))
            self._dispatcher.uses_delay_topic = True
        self._dispatcher.receive = receive
        self._dispatcher.commits.on_overdue = on_acks_in_doubt
        self._regulate()

    def note_stage(self, delivery: KafkaDelivery, stage: Stage) -> None:
        delivery.stage = stage
        if stage is Stage.REPORTING:
            self._dispatcher.end_turn(delivery)
        elif stage is Stage.LIMITED:
            self._dispatcher.put_to_sleep(delivery)

    def request_turn(self, delivery: KafkaDelivery) -> asyncio.Future[None] | None:
        return self._dispatcher.request_turn(delivery)

    async def stop_receiving(self) -> None:
        """The consumers stay in the group, to commit the jobs that are still running."""
        self._dispatcher.receive = None
        for task in (*self._subscription_tasks.values(), *self._leaving):
            task.cancel()

    def suspend(self) -> None:
        if self._dispatcher.receive and not self._is_suspended:
            self._leaving = [
                asyncio.create_task(self._leave_once_idle(s)) for s in self._subscription_tasks
            ]
        self._is_suspended = True
        self._regulate()

    def resume(self) -> None:
        while self._leaving:
            self._leaving.pop().cancel()
        self._is_suspended = False
        self._regulate()

    def why_not_receiving(self) -> str:
        if self._access.refusal:
            return self._access.refusal
        if self._producer.failure:
            return f"the Kafka producer has failed: {self._producer.failure}"
        if time.monotonic() - self._producer.polled_at > settings.stall_timeout(self._options):
            return f"the Kafka producer reports nothing: {BLOCKED}"
        problems = (self._why_not_reporting(), *(each.problem for each in self._subscriptions))
        return next(filter(None, problems), "")

    async def is_empty(self) -> bool:
        """For the whole group, since any of its partitions can come to this instance."""
        is_empty = partial(self._lag_probe.is_empty, [each.topic for each in self._subscriptions])
        return self.connection.is_up and await self._calls.run(is_empty)

    async def count_delayed(self) -> int | None:
        if not (self.connection.is_up and self._access.uses_delay_topic):
            return None
        return await self._calls.run(partial(self._lag_probe.count_uncommitted, self._topics.delay))

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        if message.perishable and not self.connection.is_up:
            unsent: asyncio.Future[bool] = self._loop.create_future()
            unsent.set_result(False)
            return unsent
        headers = [(name, str(value)) for name, value in (message.headers or {}).items()]
        record = Record(self._topics.of_stream[message.stream], message.key, message.body, headers)
        is_outcome = message.stream is Stream.STATUS and not message.perishable
        if is_outcome and self._logs_sent and not self._logs_sent.done():
            return asyncio.create_task(self._send_after(self._logs_sent, record))
        if message.stream is Stream.STATUS:
            return self._send_status(record, once=message.perishable)
        sent = self._producer.send(record, once=message.perishable)
        if message.stream is Stream.LOGS:
            self._logs_sent = sent
        return sent

    async def close(self) -> None:
        """A client that is still connecting as the process exits can crash it, in OpenSSL."""
        if not self._ended.done():
            self._ended.set_result(None)
        await self.stop_receiving()
        try:
            await asyncio.gather(
                *(each.close() for each in self._subscriptions),
                self._producer.close(),
                self._calls.run(self._lag_probe.close),
            )
        finally:
            self._calls.close()

    def check_connection(self) -> None:
        self._needs_check.set()

    async def is_group_rebalancing(self) -> bool:
        def ask() -> bool:
            with suppress(OSError), closing(Admin(self._options)) as admin:
                return admin.is_rebalancing(self._topics.group)
            return False

        return await self._calls.run(ask)

    def _subscribe(self, topic: str) -> TopicSubscription:
        return TopicSubscription(topic, self._new_consumer, self._options, self, self._logger)

    def _new_consumer(self, topic: str) -> GroupConsumer:
        group = self._topics.group
        return GroupConsumer(
            self._options, group, topic, self._dispatcher, self._on_error, self._logger
        )

    def _regulate(self) -> None:
        """Start, pause or stop consuming, so that no job is taken that could not be reported."""
        if self._dispatcher.receive is None:
            return
        for subscription in self._subscriptions:
            if self._access.refusal:
                self._leave(subscription)
            elif not (self._is_suspended or subscription in self._subscription_tasks):
                task = self._subscription_tasks[subscription] = asyncio.create_task(
                    subscription.maintain()
                )
                task.add_done_callback(self._on_subscription_ended)
        self._dispatcher.set_paused(self._is_suspended or bool(self._why_not_reporting()))

    def _why_not_reporting(self) -> str:
        for topic, cause in self._producer.overdue.values():
            if topic != self._topics.of_stream[Stream.LOGS]:  # No commit depends on a log.
                return f"Kafka takes no records for {topic} ({cause})"
        return ""

    async def _leave_once_idle(self, subscription: TopicSubscription) -> None:
        """Only a partition's owner can commit the jobs that are running."""
        await asyncio.sleep(_LEAVE_GROUP_AFTER)
        while self._dispatcher.has_jobs_under_way(subscription.topic):
            await asyncio.sleep(_IDLE_POLL_INTERVAL)
        self._leave(subscription)

    def _leave(self, subscription: TopicSubscription) -> None:
        if task := self._subscription_tasks.pop(subscription, None):
            task.cancel()
        subscription.abandon()
        self._dispatcher.refresh_all()  # At once, or a waiting job could still start.

    def _on_subscription_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._ended.done():
            self._ended.set_exception(error)

    async def _send_after(self, logs_sent: asyncio.Future[bool], outcome: Record) -> bool:
        """Topics keep no order among them, and a job should not end before its log is there."""
        await asyncio.wait((logs_sent,), timeout=_TIME_FOR_LOGS)
        return await self._send_status(outcome)

    def _send_status(self, status: Record, *, once: bool = False) -> asyncio.Future[bool]:
        """A status that was withdrawn must not arrive when an outage is over."""
        sent = self._producer.send(status, once=once)
        sent.add_done_callback(self._producer.purge_if_cancelled)
        return sent

    async def _session(self, on_connected: Callable[[], None]) -> None:
        """librdkafka reconnects by itself and says little, so any error leads to a check."""
        while True:
            self._needs_check.clear()
            existing = await self._calls.run(self._list_topics)
            await self._access.check(existing, is_starting=self.connection.refusal_is_fatal)
            self._last_error = None
            on_connected()
            await asyncio.sleep(_PAUSE_BETWEEN_CHECKS)
            if not self._access.refusal:
                await self._needs_check.wait()

    def _list_topics(self) -> set[str]:
        try:
            return self._producer.list_topics(_ANSWER_TIMEOUT)
        except KafkaException as failure:
            raise explain(self._last_error or failure.args[0]) from None

    def _on_error(self, error: KafkaError) -> None:
        """Called in any thread."""
        call_in_loop(self._loop, self._note_error, error)

    def _note_error(self, error: KafkaError) -> None:
        self._needs_check.set()
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # The error before it says why.
            self._last_error = error
        has_joined = any(each.has_joined for each in self._subscriptions)
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not has_joined:
            return  # The consumer fails, and its subscription ends the worker with the cause.
        if is_denial(error):
            self._access.note_denial(error)
