"""Private Kafka nodes that form a cluster. Each is a broker and a controller."""

from tests.support.kafka_server import KafkaServer
from tests.support.network import HOST, free_port
from tests.support.server import start_together


class KafkaCluster:
    """Each of its `nodes` has a replica of every partition, and a write needs a majority."""

    def __init__(self, sandbox, size):
        ports = {node_id: free_port() for node_id in range(1, size + 1)}
        settings = {
            "default.replication.factor": size,
            "offsets.topic.replication.factor": size,
            "min.insync.replicas": size // 2 + 1,
            # How long the partitions of a killed node have no leader. The default is 9 s.
            "broker.session.timeout.ms": 5000,
        }
        self.nodes = [
            KafkaServer(sandbox, node_id=node_id, controller_ports=ports, settings=settings)
            for node_id in ports
        ]

    @property
    def bootstrap_servers(self):
        return ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def start(self):
        """Start the nodes that are not running."""
        start_together(self.nodes)
