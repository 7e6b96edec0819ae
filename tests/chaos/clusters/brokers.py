"""The scheduler's side of each cluster, and what faults need to know about its nodes."""

import collections
import dataclasses
import itertools
import json
import uuid

from confluent_kafka import ElectionType

from tests.chaos.brokers import Kafka, RabbitMQ
from tests.support import amqp
from tests.support.kafka_cluster import KafkaCluster
from tests.support.rabbitmq_cluster import RabbitMQCluster
from tests.support.waiting import DEADLINE

_NODES = 3
_CLIENTS_OF_A_KAFKA_WORKER = 4


class ClusteredRabbitMQ(RabbitMQ):
    _queues = tuple(amqp.SCHEDULER_QUEUES)
    """The queue of traces is a classic one, which is away whenever its node is."""

    def __init__(self, sandbox, waiter):
        self._cluster = RabbitMQCluster(sandbox, _NODES, is_traced=False)
        self.nodes = self._cluster.nodes
        self._first_hosts = itertools.cycle(range(_NODES))
        super().__init__(self.nodes[0], "quorum", waiter)

    def start(self):
        self._cluster.start()

    def worker_options(self):
        """Each worker's list begins at another node, so that the workers spread over them."""
        first = next(self._first_hosts)
        urls = [node.url(self.vhost) for node in self.nodes[first:] + self.nodes[:first]]
        return super().worker_options() | {"rabbitmq_url": urls}

    def avoid(self, node):
        """Move the scheduler off this node, so that what the judge finds is the workers' doing.

        The node's end would leave a dispatch unconfirmed. It would also return the statuses on
        their way to the scheduler only after later ones had been delivered.
        """
        if self.server is node:
            self.channel.connection.close()
            listening = self._listening_connection
            self.server = next(other for other in self.nodes if other is not node)
            self._waiter.until(
                lambda: self._listening_connection is not listening, "the scheduler to move"
            )

    def leader_of_jobs(self):
        """The node that leads the most job queues."""
        leaders = collections.Counter(
            queue["leader"]
            for queue in self._list_queues()
            if queue["name"].startswith(amqp.JOB_QUEUE_PREFIX)
        )
        return max(self.nodes, key=lambda node: leaders[node.node_name])

    def wait_until_replaced(self, node):
        others = {other.node_name for other in self.nodes if other is not node}
        self._waiter.until(
            lambda: all(queue["leader"] in others for queue in self._list_queues()), "new leaders"
        )

    def wait_until_healthy(self):
        self._waiter.until(
            lambda: all(len(queue["online"]) == _NODES for queue in self._list_queues()),
            f"each queue to have {_NODES} replicas online",
        )

    def catch_up(self):
        marker = str(uuid.uuid4())
        for queue in self._queues:
            self.publish("", queue, b"", type="test-marker", message_id=marker)
        self._waiter.until(
            lambda: all((queue, marker) in self._markers_seen for queue in self._queues),
            "the scheduler to reach the end of its queues",
        )

    def _list_queues(self):
        columns = ("name", "type", "leader", "online")
        table = self.server.ctl("list_queues", "-p", self.vhost, "--formatter", "json", *columns)
        return [queue for queue in json.loads(table) if queue["type"] == "quorum"]


class ClusteredKafka(Kafka):
    optional_connections = _CLIENTS_OF_A_KAFKA_WORKER * (_NODES - 1)
    """librdkafka connects to a node when it first needs it, so that follows the leaders."""

    def __init__(self, sandbox, waiter):
        self._cluster = KafkaCluster(sandbox, _NODES)
        self.nodes = self._cluster.nodes
        super().__init__(self.nodes[0], waiter)
        self.settings["bootstrap.servers"] = self._cluster.bootstrap_servers
        # A dispatch that is sent again to a new leader would otherwise be two jobs.
        self.settings["enable.idempotence"] = True

    def start(self):
        self._cluster.start()

    def options(self, **changes):
        brokers = self._cluster.bootstrap_servers
        return dataclasses.replace(super().options(**changes), brokers=brokers)

    def avoid(self, node):
        """Kafka's clients find the other nodes by themselves."""

    def leader_of_jobs(self):
        """The node that leads the most partitions of the job topic."""
        leaders = collections.Counter(each.leader for each in self._list_partitions(self.jobs))
        return max(self.nodes, key=lambda node: leaders[node.node_id])

    def group_coordinator(self):
        (offsets,) = self._list_partitions("__consumer_offsets")
        return next(node for node in self.nodes if node.node_id == offsets.leader)

    def wait_until_replaced(self, node):
        others = {other.node_id for other in self.nodes if other is not node}
        self._waiter.until(
            lambda: all(each.leader in others for each in self._list_partitions()), "new leaders"
        )

    def wait_until_healthy(self):
        self._waiter.until(
            lambda: all(len(each.isrs) == _NODES for each in self._list_partitions()),
            f"each partition to have {_NODES} replicas in sync",
        )

    def elect_preferred_leaders(self):
        assert self.admin.elect_leaders(ElectionType.PREFERRED).result(DEADLINE)

    def _list_partitions(self, name=None):
        topics = self._ask(lambda: self.admin.list_topics(name, timeout=5).topics, "its leaders")
        return [partition for topic in topics.values() for partition in topic.partitions.values()]
