"""Contenders that take Milvaion's messages: this worker on each broker, and the floor."""

import contextlib
import itertools
import json
import time
import uuid
from dataclasses import dataclass, field

import pika
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.contender import Contender
from benchmarks.site import PROJECT
from tests.support import amqp
from tests.support.network import HOST
from tests.support.scheduler import KEY_PREFIX

_STATUS_QUEUE = "job_status_updates_queue"
_STATUS_TOPIC = "milvaion.status"


@dataclass(kw_only=True)
class OnRabbitMQ(Contender):
    names: int = 1

    def send(self, kind, name_number=None, **data):
        number = self.sent % self.names if name_number is None else name_number
        self.occurrence_id, job_id = str(uuid.uuid4()), str(uuid.uuid4())
        name = f"Work{number}Job"
        job = {"id": job_id, "jobNameInWorker": name, "jobData": json.dumps({"kind": kind, **data})}
        headers = {
            "OccurrenceId": self.occurrence_id,
            "JobType": name,
            "WorkerId": self.launch.name,
        }
        self.publish(f"{self.launch.name}.work{number}.job", job_id, json.dumps(job), headers)

    def publish(self, routing_key, job_id, body, headers):
        properties = pika.BasicProperties(
            headers=headers,
            content_type="application/json",
            delivery_mode=amqp.PERSISTENT,
            message_id=job_id,
            correlation_id=headers["OccurrenceId"],
            timestamp=int(time.time()),
        )
        self.note_sending()
        self.site.channel.basic_publish(amqp.JOBS_EXCHANGE, routing_key, body, properties)

    def read_statuses(self):
        """Those that have not been read yet."""
        statuses, count = [], self.site.count_queued(_STATUS_QUEUE)
        with self.site.channel.connection.channel() as channel:
            for delivery, _, body in itertools.islice(channel.consume(_STATUS_QUEUE), count):
                statuses.append(json.loads(body))
                # Without a prefetch, a quorum queue stops at 2,000 unacknowledged messages.
                channel.basic_ack(delivery.delivery_tag)
        return statuses

    def wait_until_reported(self):
        """A short job need not send Running, so only the Completed statuses are counted."""
        completed = set()

        def has_all():
            statuses = self.read_statuses()
            completed.update(each["occurrenceId"] for each in statuses if each["status"] == 2)
            return len(completed) >= self.sent

        self.launch.wait_until(has_all, "Completed for each job")


@dataclass(kw_only=True)
class Floor(OnRabbitMQ):
    def start(self):
        queue = self.launch.name
        self.site.channel.queue_declare(queue, durable=True)
        self.site.channel.queue_bind(queue, amqp.JOBS_EXCHANGE, f"{queue}.#")
        self.launch.start(["-m", "benchmarks.apps.floor"], {})


@dataclass(kw_only=True)
class Ours(OnRabbitMQ):
    app: str = "benchmarks.apps.ours"
    jobs_per_process: int = 1
    isolation: str = "fork"
    concurrency: int = 0
    """With it, the jobs are async and share processes."""
    is_first_release: bool = False
    memory_limit_mb: int = 0
    variables: dict = field(default_factory=dict)

    def start(self):
        variables = {
            "MILVAION_WORKER_ID": self.launch.name,
            "MILVAION_RABBITMQ_URL": self.site.rabbitmq.url(),
            "MILVAION_RABBITMQ_QUEUE_TYPE": self.site.queue_type,
            "MILVAION_REDIS_URL": self.site.redis.url(),
            "MILVAION_MAX_PARALLEL_JOBS": self.slots,
            "MILVAION_JOBS_PER_PROCESS": self.jobs_per_process,
            "MILVAION_ISOLATION": self.isolation,
            "BENCH_NAMES": self.names,
            "BENCH_CONCURRENCY": self.concurrency,
            **self.app_variables,
            "BENCH_MEMORY_LIMIT_MB": self.memory_limit_mb,
        }
        directory = self.site.first_release if self.is_first_release else PROJECT
        self.launch.start(["-m", self.app], variables | self.variables, directory)
        self.launch.wait_until(lambda: "is ready" in self.launch.process.output, "the worker")

    def cancel_last(self, redis):
        redis.publish(
            f"{KEY_PREFIX}cancellation_channel", json.dumps({"OccurrenceId": self.occurrence_id})
        )

    def queues(self):
        return [amqp.job_queue(f"{self.launch.name}.work{n}.*") for n in range(self.names)]


@dataclass(kw_only=True)
class OursOnKafka(Ours):
    def start(self):
        self.site.kafka.start()
        self._settings = {"bootstrap.servers": f"{HOST}:{self.site.kafka.port}", "log_level": 0}
        self._producer = Producer(self._settings | {"linger.ms": 0})
        self.variables = self.variables | {
            "MILVAION_TRANSPORT": "kafka",
            "MILVAION_KAFKA_BOOTSTRAP_SERVERS": self._settings["bootstrap.servers"],
        }
        with self._status_reader() as (reader, places):
            self._read_up_to = {p.partition: reader.get_watermark_offsets(p)[1] for p in places}
        super().start()

    def publish(self, routing_key, job_id, body, headers):
        self.note_sending()
        self._producer.produce(f"milvaion.jobs.{self.launch.name}", body, job_id, headers=headers)
        self._producer.poll(0)  # Or its queue of delivery reports would fill up.

    def flush(self):
        self._producer.flush()

    def read_statuses(self):
        with self._status_reader() as (reader, places):
            count = 0
            for place in places:
                place.offset = self._read_up_to.get(place.partition, 0)
                count += reader.get_watermark_offsets(place)[1] - place.offset
            reader.assign(places)
            records = [reader.poll() for _ in range(count)]
            self._read_up_to |= {record.partition(): record.offset() + 1 for record in records}
            return [json.loads(record.value()) for record in records]

    @contextlib.contextmanager
    def _status_reader(self):
        with contextlib.closing(Consumer(self._settings | {"group.id": "bench"})) as reader:
            topic = reader.list_topics().topics.get(_STATUS_TOPIC)
            numbers = topic.partitions if topic else ()
            yield reader, [TopicPartition(_STATUS_TOPIC, number, 0) for number in numbers]
