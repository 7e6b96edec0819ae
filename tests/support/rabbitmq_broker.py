"""The scheduler's side of RabbitMQ. It uses pika, so it shares no AMQP code with the package."""

import contextlib
import threading
import time
import uuid

import pika
from pika.exceptions import AMQPError, ChannelClosedByBroker

from tests.support import amqp
from tests.support.messages import Kind, Message
from tests.support.rabbitmq_server import SCHEDULER_USER, VHOSTS

_TRACE_QUEUE = "test_trace"
_QUEUES = (*amqp.SCHEDULER_QUEUES, _TRACE_QUEUE)
_MARKER = "test-marker"
_RECONNECT_DELAY = 0.05


class RabbitMQBroker:
    """Implements `Broker`, and survives a restart of the server."""

    def __init__(self, server, queue_type, waiter):
        self.server = server
        self.queue_type = queue_type
        self.vhost = VHOSTS[queue_type]
        self.queue_arguments = {"x-queue-type": "quorum"} if queue_type == "quorum" else {}
        self.publish_order = []
        """The routing key and body of all that workers published, in order across queues."""
        self._waiter = waiter
        self._markers_seen = set()
        self._channel = None
        self._listening_connection = None
        self._closing = threading.Event()
        self._listener = threading.Thread(target=self._keep_listening, daemon=True)

    def open(self, receive, worker_id):
        self._receive = receive
        self.delay_queues = amqp.delay_queues(worker_id)
        self.declare()
        for queue in _QUEUES:
            self.channel.queue_purge(queue)
        self._listener.start()

    def url(self, **changes):
        return self.server.url(self.vhost, **changes)

    def worker_options(self):
        return {"rabbitmq_url": self.url(), "queue_type": self.queue_type}

    def worker_variables(self):
        return {
            "MILVAION_RABBITMQ_URL": self.url(),
            "MILVAION_RABBITMQ_QUEUE_TYPE": self.queue_type,
        }

    def send(self, dispatch):
        routing_key = dispatch.routing_pattern.replace("*", "job").replace("..", ".")
        headers = {
            "JobType": dispatch.job_name,
            "ExecuteAt": "2026-12-14T09:00:00.0000000Z",
            "IsRecurring": False,
            "RoutingKey": routing_key,
            "WorkerId": dispatch.worker_id,
        }
        if dispatch.occurrence_id:
            headers["OccurrenceId"] = dispatch.occurrence_id
        if dispatch.retry_count:
            headers["x-retry-count"] = dispatch.retry_count
        self.publish(
            amqp.JOBS_EXCHANGE,
            routing_key,
            dispatch.body,
            headers=headers,
            content_type="application/json",
            delivery_mode=amqp.PERSISTENT,
            message_id=dispatch.job_id,
            correlation_id=dispatch.occurrence_id,
            timestamp=int(time.time()),
        )

    def catch_up(self):
        marker = str(uuid.uuid4())
        for queue in _QUEUES:
            self.publish("", queue, b"", type=_MARKER, message_id=marker)
        self._waiter.until(
            lambda: all((queue, marker) in self._markers_seen for queue in _QUEUES),
            "the scheduler to reach the end of its queues",
        )

    def count_queued(self, routing_pattern):
        queue = amqp.job_queue(routing_pattern)
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def count_unacknowledged(self):
        table = self.server.ctl("list_queues", "--vhost", self.vhost, "name", "messages")
        rows = (row.split("\t") for row in table.splitlines())
        return sum(int(count) for name, count in rows if name.startswith(amqp.JOB_QUEUE_PREFIX))

    def count_delayed(self):
        return sum(self.count_by_hop().values())

    def count_by_hop(self):
        counts = {
            hop: self.channel.queue_declare(queue, passive=True).method.message_count
            for hop, queue in self.delay_queues.items()
        }
        return {hop: count for hop, count in counts.items() if count}

    def count_consumers(self, routing_pattern):
        """0 also while the queue does not exist."""
        try:
            queue = self.channel.queue_declare(amqp.job_queue(routing_pattern), passive=True)
        except ChannelClosedByBroker:
            self._channel.connection.close()
            return 0
        return queue.method.consumer_count

    def close(self, routing_patterns):
        self._closing.set()
        with contextlib.suppress(AMQPError):
            if self._listening_connection:
                self._listening_connection.add_callback_threadsafe(lambda: None)
        self._listener.join()
        for pattern in routing_patterns:
            self.channel.queue_delete(amqp.job_queue(pattern))
        for name in self.delay_queues.values():
            self.channel.queue_delete(name)
            self.channel.exchange_delete(name.removesuffix("_1s"))  # The ended hops share one.
        self.channel.connection.close()

    @property
    def channel(self):
        """An open pika channel with confirms, for the test's own thread."""
        with contextlib.suppress(AMQPError):
            if self._channel and self._channel.is_open:
                self._channel.connection.process_data_events()  # Notices a lost connection.
                return self._channel
        self._channel = self.server.connect(self.vhost).channel()
        self._channel.confirm_delivery()
        return self._channel

    def publish(self, exchange, routing_key, body, **properties):
        """Raises if no queue takes the message."""
        properties = pika.BasicProperties(**properties)
        self.channel.basic_publish(exchange, routing_key, body, properties, mandatory=True)

    def declare(self):
        """Declare what the scheduler declares. It fails if any of it exists in another form."""
        channel = self.channel
        channel.exchange_declare(amqp.JOBS_EXCHANGE, "topic", durable=True)
        channel.exchange_declare(amqp.DEAD_LETTER_EXCHANGE, "direct", durable=True)
        for queue in amqp.SCHEDULER_QUEUES:
            channel.queue_declare(queue, durable=True, arguments=self.queue_arguments)
        channel.queue_bind(amqp.DEAD_LETTER_QUEUE, amqp.DEAD_LETTER_EXCHANGE, amqp.DEAD_LETTER_KEY)
        channel.queue_declare(_TRACE_QUEUE, durable=True)
        for exchange in ("", amqp.DEAD_LETTER_EXCHANGE):
            channel.queue_bind(_TRACE_QUEUE, "amq.rabbitmq.trace", f"publish.{exchange}")

    def _keep_listening(self):
        while not self._closing.is_set():
            with contextlib.suppress(AMQPError, OSError), self.server.connect(self.vhost) as link:
                self._listening_connection = link
                self._listen(link.channel())
            self._closing.wait(_RECONNECT_DELAY)

    def _listen(self, channel):
        for queue in _QUEUES:
            channel.basic_consume(queue, self._on_delivery, auto_ack=True, consumer_tag=queue)
        # The broker cancels the consumer of a deleted queue.
        while len(channel.consumer_tags) == len(_QUEUES) and not self._closing.is_set():
            channel.connection.process_data_events(time_limit=1)

    def _on_delivery(self, _channel, delivery, properties, body):
        queue = delivery.consumer_tag
        if properties.type == _MARKER:
            self._markers_seen.add((queue, properties.message_id))
            self._waiter.notify()
        elif queue == _TRACE_QUEUE:
            self._on_trace(properties, body)
        else:
            is_brokers_own = "x-first-death-reason" in (properties.headers or {})
            kind = Kind.UNREADABLE if is_brokers_own else amqp.SCHEDULER_QUEUES[queue]
            self._pass_on(kind, body, vars(properties), properties.encoded)

    def _on_trace(self, trace, body):
        routing_key, properties = trace.headers["routing_keys"][0], trace.headers["properties"]
        if trace.headers["user"] == SCHEDULER_USER:
            return
        self.publish_order.append((routing_key, body))
        if routing_key.startswith(amqp.JOB_QUEUE_PREFIX):
            self._pass_on(Kind.RETRY, body, properties, trace.encoded)

    def _pass_on(self, kind, body, properties, encoded):
        problems = list(amqp.check_envelope(kind, properties, encoded))
        self._receive(Message(kind, body, properties.get("headers") or {}, problems))
