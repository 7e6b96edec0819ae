"""The scheduler's side of Kafka. It spells out every name, and shares none with the package."""

import contextlib
import json
import secrets
import threading

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    NewPartitions,
    OffsetSpec,
)

from milvaion_worker import KafkaOptions
from tests.support.broker import HOPS
from tests.support.kafka_server import LIMITED_USER, PASSWORD
from tests.support.messages import Kind, Message, load_samples
from tests.support.network import HOST
from tests.support.waiting import DEADLINE

PARTITIONS = 2
"""Of the job and the retry topic. The scheduler's topics have one."""
ON_FIRST, ON_SECOND = "019b7a10-5c2e-7d41-9a63-000000000005", "019b7a10-5c2e-7d41-9a63-000000000000"
"""Job ids that the scheduler's partitioner puts there, and librdkafka's default does not."""

_STREAMS = {
    "status": Kind.STATUS,
    "logs": Kind.LOG_BATCH,
    "heartbeats": Kind.HEARTBEAT,
    "registrations": Kind.REGISTRATION,
    "dlq": Kind.DEAD_LETTER,
}
_ATTEMPT_HEADERS = {"OccurrenceId", "CorrelationId", "x-retry-count", "MaxRetries"}
_REQUIRED_HEADERS = {
    Kind.DEAD_LETTER: _ATTEMPT_HEADERS,
    Kind.RETRY: {*_ATTEMPT_HEADERS, "JobType", "WorkerId", "x-not-before"},
    Kind.UNREADABLE: {"x-original-topic", "x-dlq-reason"},
}
_READER = {
    "group.id": "scheduler",
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 50,
}
_WRITER = {"linger.ms": 0, "partitioner": "murmur2_random", "message.max.bytes": 2_000_000}
_QUICK_REBALANCES = {"heartbeat.interval.ms": 200}
_NUMBER_HEADERS = ("x-retry-count", "MaxRetries")


class KafkaBroker:
    """Implements `Broker` under a topic prefix of its own, and survives a restart of the server."""

    def __init__(self, server, waiter):
        self.server = server
        self.prefix = f"Test-{secrets.token_hex(4)}."
        self.records = []
        """All that the scheduler has read, as confluent-kafka's messages."""
        self.settings = {
            "bootstrap.servers": f"{HOST}:{server.port}",
            "reconnect.backoff.max.ms": 200,
            "log_level": 0,
        }
        self._clients = {}
        self._waiter = waiter
        self._positions = {}
        self._closing = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)

    @property
    def admin(self):
        return self._client(AdminClient, {})

    @property
    def _group_reader(self):
        return self._client(Consumer, {"group.id": self.group})

    def open(self, receive, worker_id):
        self._receive = receive
        self.group = f"{self.prefix}milvaion.worker.{worker_id}"
        self.jobs = f"{self.prefix}milvaion.jobs.{worker_id}"
        self.retries = f"{self.jobs}.retry"
        self.delay = f"{self.jobs}.delay"
        self._read_by_workers = (self.jobs, self.retries, self.delay)
        self._kinds = {f"{self.prefix}milvaion.{name}": kind for name, kind in _STREAMS.items()}
        self._sizes = dict.fromkeys(self._kinds, 1)
        self._sizes |= {
            self.jobs: PARTITIONS,
            self.retries: PARTITIONS,
            self.delay: len(HOPS),
        }
        self._kinds[self.retries] = Kind.RETRY
        self.server.create_topics(self.admin, self._sizes)
        self._find_ends(self._sizes)  # A client that asks before there are leaders backs off.
        self._listener.start()

    def options(self, *, port=None, client_config=None, **changes):
        """For `start_worker(app, kafka=broker.options(...))`."""
        own = {
            "brokers": f"{HOST}:{port or self.server.port}",
            "topic_prefix": self.prefix,
            "num_partitions": PARTITIONS,
            "client_config": _QUICK_REBALANCES
            | (self.server.client_config or {})
            | (client_config or {}),
        }
        return KafkaOptions(**own | changes)

    def limited_login(self):
        """Kafka options for the user who may do only what `allow` has granted."""
        return {
            "brokers": f"{HOST}:{self.server.ports['SASL']}",
            "sasl_mechanism": "plain",
            "sasl_username": LIMITED_USER,
            "sasl_password": PASSWORD,
        }

    def allow(self, operation, *names):
        """`names` are topics and the group, without the prefix and `milvaion.`."""
        acls = [AclBinding(*self._acl(operation, name)) for name in names]
        for creation in self.admin.create_acls(acls).values():
            creation.result(DEADLINE)
        self._wait_for_acls(operation, names, is_allowed=True)

    def stop_allowing(self, operation, *names):
        acls = [AclBindingFilter(*self._acl(operation, name)) for name in names]
        for deletion in self.admin.delete_acls(acls).values():
            assert deletion.result(DEADLINE)
        self._wait_for_acls(operation, names, is_allowed=False)

    def allow_all_that_a_worker_does(self):
        group, *topics = (
            name.removeprefix(f"{self.prefix}milvaion.")
            for name in (self.group, *self._read_by_workers)
        )
        self.allow("READ", *topics, group)
        self.allow("WRITE", *topics, *_STREAMS)

    def worker_options(self):
        return {"transport": "kafka", "kafka": self.options()}

    def worker_variables(self):
        return {
            "MILVAION_TRANSPORT": "kafka",
            "MILVAION_KAFKA_BOOTSTRAP_SERVERS": f"{HOST}:{self.server.port}",
            "MILVAION_KAFKA_TOPIC_PREFIX": self.prefix,
        }

    def send(self, dispatch):
        headers = {
            "JobType": dispatch.job_name,
            "WorkerId": dispatch.worker_id,
            "ExecuteAt": "2026-12-14T09:00:00.0000000Z",
            "Priority": "0",
        }
        if dispatch.occurrence_id:
            headers["OccurrenceId"] = headers["CorrelationId"] = dispatch.occurrence_id
        if dispatch.retry_count:
            headers["x-retry-count"] = str(dispatch.retry_count)
        self.produce(self.jobs, dispatch.job_id, dispatch.body, headers)

    def write_retry(self, occurrence, name, headers):
        """As a worker of another SDK would."""
        usual = load_samples("kafka-retry")["kafka-retry"]["headers"]
        ids = {"OccurrenceId": occurrence.id, "CorrelationId": occurrence.id}
        body = json.dumps({"id": occurrence.job_id, "jobNameInWorker": name})
        self.produce(self.retries, occurrence.job_id, body, usual | ids | headers)

    def produce(self, topic, key, value, headers, **placement):
        """Return once the broker has accepted it."""
        errors, producer = [], self._client(Producer, _WRITER)
        producer.produce(
            topic, value, key, headers=headers, callback=lambda e, _: errors.append(e), **placement
        )
        producer.flush(DEADLINE)
        assert errors == [None]

    def catch_up(self):
        ends = self._find_ends(self._kinds)
        self._waiter.until(
            lambda: all(self._positions.get(place, 0) >= end for place, end in ends.items()),
            "the scheduler to reach the end of its topics",
        )

    def read_jobs(self):
        """All the records in the job topic, each partition's in order."""
        ends = self._find_ends([self.jobs])
        with contextlib.closing(Consumer(self.settings | _READER)) as consumer:
            consumer.assign([TopicPartition(*place, 0) for place in ends])
            return consumer.consume(sum(ends.values()), DEADLINE)

    def commits(self):
        """The group's offset and metadata, by topic and partition."""
        places = [TopicPartition(*place) for place in self._places(self._read_by_workers)]
        found = self._ask(lambda: self._group_reader.committed(places, DEADLINE), "commits")
        return {(c.topic, c.partition): (max(c.offset, 0), c.metadata or "") for c in found}

    def rewind(self, record):
        """Move the group's commit back to this record. No worker may be running."""
        place = TopicPartition(record.topic(), record.partition(), record.offset())
        self._ask(
            lambda: self._group_reader.commit(offsets=[place], asynchronous=False), "a commit"
        )

    def lag(self):
        """As Kafka's own tools count it."""
        commits, ends = self.commits(), self._find_ends(self._read_by_workers)
        return sum(end - commits[place][0] for place, end in ends.items())

    def count_queued(self, routing_pattern=None):
        return sum(self._count_unfinished(self._read_by_workers).values())

    def count_unacknowledged(self):
        return sum(self._count_unfinished([self.jobs]).values())

    def count_delayed(self):
        return sum(self.count_by_hop().values())

    def count_by_hop(self):
        counts = self._count_unfinished([self.delay])
        return {HOPS[number]: count for (_, number), count in counts.items() if count}

    def assignments(self):
        """The set of topics and partitions of each member. Empty during a rebalance."""
        group = self._ask(
            lambda: self.admin.describe_consumer_groups([self.group])[self.group].result(),
            "a group",
        )
        members = group.members if group.state.name == "STABLE" else []
        return [{(p.topic, p.partition) for p in m.assignment.topic_partitions} for m in members]

    def wait_until_shared_by(self, count):
        """Until that many workers, each with a member for each topic, share them evenly."""

        def is_even(topic, members):
            sizes = sorted(sum(name == topic for name, _ in places) for places in members)[-count:]
            return sum(sizes) == self._sizes[topic] and sizes[-1] - sizes[0] <= 1

        def is_shared():
            members, topics = self.assignments(), self._read_by_workers
            return len(members) == len(topics) * count and all(
                is_even(each, members) for each in topics
            )

        self._waiter.until(is_shared, f"{count} worker(s) to share the partitions")

    def grow_job_topic(self, partitions):
        """Call it before any worker starts."""
        self.admin.create_partitions([NewPartitions(self.jobs, partitions)])[self.jobs].result()
        self._sizes[self.jobs] = partitions
        self._find_ends([self.jobs])

    def delete_topic(self, name):
        self.server.delete_topics(self.admin, [name])
        del self._sizes[name]

    def create_topic(self, name, partitions):
        self._sizes[name] = partitions
        self.server.create_topics(self.admin, {name: partitions})
        self._find_ends([name])

    def close(self, routing_patterns):
        self._closing.set()
        self._listener.join()
        self.server.delete_topics(self.admin, list(self._sizes))
        # Pytest keeps this object for long, and the clients' threads would run on with it.
        self._clients.clear()

    def _count_unfinished(self, topics):
        commits, ends = self.commits(), self._find_ends(topics)
        return {
            place: end - commits[place][0] - _count_finished(commits[place][1])
            for place, end in ends.items()
        }

    def _client(self, make, own):
        """A new one after each boot: a node that shuts down can make a client drop all brokers."""
        boots, client = self._clients.get(make, (None, None))
        if boots != self.server.boots:
            boots, client = self._clients[make] = self.server.boots, make(self.settings | own)
        return client

    def _acl(self, operation, name):
        kind = "GROUP" if name.startswith("worker.") else "TOPIC"
        resource = f"{self.prefix}milvaion.{name}"
        return kind, resource, "LITERAL", f"User:{LIMITED_USER}", "*", operation, "ALLOW"

    def _wait_for_acls(self, operation, names, *, is_allowed):
        """The broker learns of a change a moment after the controller."""
        last = AclBindingFilter(*self._acl(operation, names[-1]))
        self._waiter.until(
            lambda: bool(self.admin.describe_acls(last).result(DEADLINE)) is is_allowed, "the ACLs"
        )

    def _places(self, topics):
        return [(topic, number) for topic in topics for number in range(self._sizes[topic])]

    def _find_ends(self, topics):
        def ask():
            wanted = {TopicPartition(*place): OffsetSpec.latest() for place in self._places(topics)}
            answers = self.admin.list_offsets(wanted).items()
            return {(p.topic, p.partition): answer.result().offset for p, answer in answers}

        return self._ask(ask, "the ends of the topics")

    def _ask(self, question, what):
        """A node refuses for a moment after it has started, or has made a topic."""

        def attempt():
            try:
                return question()
            except KafkaException as refusal:
                print(f"Asked Kafka for {what}: {refusal}")
                # After a restart, the client would go on naming the leaders' old epochs.
                with contextlib.suppress(KafkaException):
                    self.admin.list_topics(timeout=DEADLINE)
                return None

        return self._waiter.until(attempt, f"Kafka to tell {what}")

    def _listen(self):
        while not self._closing.is_set():
            self._listen_until_next_boot()

    def _listen_until_next_boot(self):
        boots, consumer = self.server.boots, Consumer(self.settings | _READER)
        places = self._places(self._kinds)
        consumer.assign([TopicPartition(*at, self._positions.get(at, 0)) for at in places])
        while boots == self.server.boots and not self._closing.is_set():
            record = consumer.poll(0.05)
            if record is not None and not record.error():
                self.records.append(record)
                self._receive(_read(self._kinds[record.topic()], record))
                self._positions[record.topic(), record.partition()] = record.offset() + 1
                self._waiter.notify()
        consumer.close()


def _count_finished(metadata):
    return sum(map(int, metadata.split(",")[1::2])) if metadata.startswith("mw1:") else 0


def _read(kind, record):
    pairs = record.headers() or []
    headers = {name: value and value.decode(errors="replace") for name, value in pairs}
    if kind is Kind.DEAD_LETTER and "x-dlq-reason" in headers:
        kind = Kind.UNREADABLE
    message = Message(kind, record.value() or b"", headers)
    if kind is not Kind.UNREADABLE:
        if len(headers) < len(pairs):
            message.envelope_problems.append("It repeats a header.")
        try:
            message.envelope_problems += _check_envelope(message, record.key())
            headers |= {name: int(headers[name]) for name in _NUMBER_HEADERS if name in headers}
        except (ValueError, LookupError) as error:
            message.envelope_problems.append(f"Its key or headers cannot be checked: {error!r}")
    return message


def _check_envelope(message, key):
    headers, required = message.headers, _REQUIRED_HEADERS.get(message.kind, set())
    if lacking := required - headers.keys():
        yield f"It lacks the headers {sorted(lacking)}."
    if headers and not required:
        yield "It should have no headers."
    if headers.get("OccurrenceId") != headers.get("CorrelationId"):
        yield "CorrelationId differs from OccurrenceId."
    if key != (expected := _key_of(message).encode()):
        yield f"Its key is {key!r}, not {expected!r}."


def _key_of(message):
    match message.kind:
        case Kind.STATUS:
            return message["occurrenceId"]
        case Kind.LOG_BATCH:
            return message["logs"][0]["occurrenceId"]
        case Kind.DEAD_LETTER:
            return message.headers["OccurrenceId"]
        case Kind.RETRY:
            return json.loads(message.body)["id"]
        case _:
            return message["instanceId"]
