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

    def count_statuses(self):
        return self.site.count_queued(_STATUS_QUEUE)

    def read_statuses(self):
        count = self.count_statuses()
        messages = self.site.channel.consume(_STATUS_QUEUE, auto_ack=True)
        return [json.loads(body) for _, _, body in itertools.islice(messages, count)]

    def wait_until_reported(self):
        expected = 2 * self.sent
        self.launch.wait_until(lambda: self.count_statuses() >= expected, "two statuses a job")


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
    warm_mb: int = 0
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
            "BENCH_WARM_MB": self.warm_mb,
            "BENCH_MEMORY_LIMIT_MB": self.memory_limit_mb,
        }
        self.launch.start(["-m", self.app], variables | self.variables)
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
        self._earlier_statuses = self._count_all_statuses()
        super().start()

    def publish(self, routing_key, job_id, body, headers):
        self.note_sending()
        self._producer.produce(f"milvaion.jobs.{self.launch.name}", body, job_id, headers=headers)
        self._producer.poll(0)  # Or its queue of delivery reports would fill up.

    def flush(self):
        self._producer.flush()

    def count_statuses(self):
        return self._count_all_statuses() - self._earlier_statuses

    def read_statuses(self):
        count = self._count_all_statuses()
        with self._status_reader() as (reader, places):
            reader.assign(places)
            return [json.loads(reader.poll().value()) for _ in range(count)]

    def _count_all_statuses(self):
        with self._status_reader() as (reader, places):
            return sum(reader.get_watermark_offsets(place)[1] for place in places)

    @contextlib.contextmanager
    def _status_reader(self):
        with contextlib.closing(Consumer(self._settings | {"group.id": "bench"})) as reader:
            topic = reader.list_topics().topics.get(_STATUS_TOPIC)
            numbers = topic.partitions if topic else ()
            yield reader, [TopicPartition(_STATUS_TOPIC, number, 0) for number in numbers]
