"""The scheduler's side of each broker, with what a run of faults needs beyond a test."""

from tests.support import amqp
from tests.support.kafka_broker import KafkaBroker
from tests.support.kafka_server import KafkaServer
from tests.support.proxy import Proxy
from tests.support.rabbitmq_broker import RabbitMQBroker
from tests.support.rabbitmq_server import RabbitMQServer

_SILENCE_SECONDS = 4
"""After so long a broker gives up on a worker. It is less than a link's outage."""
_PARTITIONS = 6
"""With the usual two, one of three workers would get no job."""
_QUEUES_OF_JOBS = (amqp.JOB_QUEUE_PREFIX, "milvaion_delay.")


class Repeats:
    """Recognises what comes again only because a restart lost the scheduler's ack."""

    def __init__(self):
        self._seen = set()

    def is_repeat(self, queue, body, *, is_redelivered):
        """By queue, since the trace of a message has the same body as the message."""
        was_seen = (queue, body) in self._seen
        self._seen.add((queue, body))
        return is_redelivered and was_seen and bool(body)


class RabbitMQ(RabbitMQBroker):
    optional_connections = 0
    _queues = (*amqp.SCHEDULER_QUEUES, "test_trace")

    def __init__(self, server, queue_type, waiter):
        super().__init__(server, queue_type, waiter)
        self._repeats = Repeats()

    def start(self):
        self.server.start()

    def open_link(self):
        return Proxy(self.server.port)

    def options_through(self, link):
        url = f"{self.url(port=link.port)}?heartbeat={_SILENCE_SECONDS // 2}"
        return self.worker_options() | {"rabbitmq_url": url}

    def wait_until_all_take_jobs(self, worker_count):
        """A worker does as soon as it is ready."""

    def count_unsettled(self):
        """Unlike AMQP, rabbitmqctl also counts what a worker holds."""
        table = self.server.ctl("list_queues", "--vhost", self.vhost, "name", "messages")
        rows = map(str.split, table.splitlines())
        return sum(int(count) for name, count in rows if name.startswith(_QUEUES_OF_JOBS))

    def _listen(self, channel):
        """With acks, or a restart would lose the statuses on their way to the scheduler."""

        server = self.server

        def on_delivery(channel, delivery, properties, body):
            queue = delivery.consumer_tag
            if not self._repeats.is_repeat(queue, body, is_redelivered=delivery.redelivered):
                self._on_delivery(channel, delivery, properties, body)
            channel.basic_ack(delivery.delivery_tag)

        channel.basic_qos(prefetch_count=500)
        for queue in self._queues:
            channel.basic_consume(queue, on_delivery, consumer_tag=queue)
        while channel.is_open and self.server is server and not self._closing.is_set():
            channel.connection.process_data_events(time_limit=1)

    def _on_trace(self, trace, body):
        """The judge has no use for it."""


class Kafka(KafkaBroker):
    optional_connections = 0

    def start(self):
        self.server.start()

    def open(self, receive, worker_id):
        super().open(receive, worker_id)
        self.grow_job_topic(_PARTITIONS)

    def open_link(self):
        return Proxy(self.server.ports["PROXIED"], port=self.server.proxy_port)

    def options(self, **changes):
        session = {"session.timeout.ms": _SILENCE_SECONDS * 1000}
        return super().options(client_config=session, **changes)

    def options_through(self, link):
        return self.worker_options() | {"kafka": self.options(port=link.port)}

    def wait_until_all_take_jobs(self, worker_count):
        self.wait_until_shared_by(worker_count)

    def count_unsettled(self):
        return self.count_queued()


BROKERS = {
    "rabbitmq": lambda sandbox, waiter: RabbitMQ(RabbitMQServer(sandbox), "classic", waiter),
    "rabbitmq-quorum": lambda sandbox, waiter: RabbitMQ(RabbitMQServer(sandbox), "quorum", waiter),
    "kafka": lambda sandbox, waiter: Kafka(KafkaServer(sandbox), waiter),
}
