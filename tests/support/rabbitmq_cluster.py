"""Private RabbitMQ nodes that form a cluster."""

import json

from tests.support.rabbitmq_server import Distribution, RabbitMQServer
from tests.support.server import start_together
from tests.support.waiting import Waiter


class _UntracedServer(RabbitMQServer):
    is_traced = False


class RabbitMQCluster:
    """Each of its `nodes` can be stopped, killed and started by itself, and then rejoins."""

    def __init__(self, sandbox, size, *, settings="", is_traced=True):
        """`settings` adds lines to the rabbitmq.conf of each node."""
        names = [f"node{number}@localhost" for number in range(1, size + 1)]
        lines = [
            "cluster_formation.peer_discovery_backend = classic_config",
            *(f"cluster_formation.classic_config.nodes.{n} = {x}" for n, x in enumerate(names, 1)),
            settings,
        ]
        shared = {"settings": "\n".join(lines), "distribution": Distribution(sandbox)}
        kind = RabbitMQServer if is_traced else _UntracedServer
        self.nodes = [kind(sandbox, node_name=name, **shared) for name in names]

    def start(self):
        """Start the nodes that are not running, and return once all are in one cluster."""
        start_together(self.nodes)
        Waiter().until(self._is_whole, "the RabbitMQ nodes to form one cluster")

    def _is_whole(self):
        status = json.loads(self.nodes[0].ctl("cluster_status", "--formatter", "json"))
        return len(status["running_nodes"]) == len(self.nodes)
