"""A private node of Apache Kafka, with a listener for each way to connect.

Set TEST_KAFKA_JARS to the `libs` directory of another release to test with that one.
"""

import base64
import os
import shutil
import struct
import subprocess
from pathlib import Path

import trustme
from confluent_kafka.admin import NewTopic
from cryptography.hazmat.primitives import serialization

from tests.support.network import HOST, free_port
from tests.support.server import Server, missing
from tests.support.waiting import DEADLINE

USER = "worker"
PASSWORD = "sasl-pass-71d3"
LIMITED_USER = "limited"
"""Logs in with PLAIN and the same password. It alone may do only what an ACL allows."""

_JARS = Path(os.environ.get("TEST_KAFKA_JARS") or Path(__file__).parents[2] / ".cache/kafka")
_CLUSTER_ID = base64.urlsafe_b64encode(b"milvaion-testing").decode().rstrip("=")
_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "PROXIED": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASL": "SASL_PLAINTEXT",
    "SASLTLS": "SASL_SSL",
    "CONTROLLER": "PLAINTEXT",
}
_SMALL_AND_QUICK = ("-Xms192m", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_LOGIN = "org.apache.kafka.common.security"


def is_fetched():
    return any(_JARS.glob("kafka_2.13-*.jar"))


class KafkaServer(Server):
    name = "Kafka"
    greeting = struct.pack(">ihhih", 10, 18, 0, 1, -1)  # ApiVersions
    client_config = None

    def __init__(self, sandbox, *, node_id=1, controller_ports=None, settings=None):
        """The nodes of a cluster share `controller_ports`, which has a port for each `node_id`."""
        super().__init__(sandbox)
        self.node_id = node_id
        self._controller_ports = controller_ports or {node_id: free_port()}
        self.ports = {name: free_port() for name in _PROTOCOLS}
        self.ports |= {"PLAINTEXT": self.port, "CONTROLLER": self._controller_ports[node_id]}
        self.proxy_port = free_port()
        """Where the PROXIED listener tells its clients to connect."""
        self.boots = 0
        self.ca_file = self.directory / "ca.pem"
        self.client_cert_file = self.directory / "client.pem"
        self.client_key_file = self.directory / "client.key"
        self._settings_file = self.directory / "server.properties"
        self._write_certificates()
        self._write_settings(settings or {})
        self._format()

    def spawn(self):
        self.boots += 1
        command = self._java("kafka.Kafka", self._settings_file)
        return self.sandbox.spawn(command, cwd=self.directory)

    def create_topics(self, admin, partitions_by_name):
        topics = [NewTopic(name, count) for name, count in partitions_by_name.items()]
        try:
            for creation in admin.create_topics(topics).values():
                creation.result(DEADLINE)
        except TimeoutError as error:
            error.add_note(f"Kafka's last lines:\n{self._process.last_lines()}")
            raise

    def delete_topics(self, admin, names):
        for deletion in admin.delete_topics(names).values():
            deletion.result(DEADLINE)

    def _java(self, *arguments):
        return [
            shutil.which("java") or missing("Java 17 or later"),
            *_SMALL_AND_QUICK,
            f"-Djava.io.tmpdir={self.directory}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", _JARS.absolute() / "*"),
            *arguments,
        ]

    def _format(self):
        users = [f"--add-scram=SCRAM-SHA-{n}=[name={USER},password={PASSWORD}]" for n in (256, 512)]
        arguments = ["format", "--cluster-id", _CLUSTER_ID, "--config", self._settings_file, *users]
        command = self._java("kafka.tools.StorageTool", *arguments)
        subprocess.run(command, check=True, timeout=180, stdout=subprocess.DEVNULL)

    def _write_certificates(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        client, own = authority.issue_cert(USER), authority.issue_cert(HOST)
        client.cert_chain_pems[0].write_to_path(self.client_cert_file)
        client.private_key_pem.write_to_path(self.client_key_file)
        key = serialization.load_pem_private_key(own.private_key_pem.bytes(), password=None)
        key_for_java = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (self.directory / "node.pem").write_bytes(key_for_java + own.cert_chain_pems[0].bytes())

    def _write_settings(self, changes):
        def addresses(ports):
            return ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())

        voters = (f"{node}@{HOST}:{port}" for node, port in self._controller_ports.items())
        settings = {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": self.directory / "data",
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": addresses(self.ports),
            "advertised.listeners": addresses(self.ports | {"PROXIED": self.proxy_port}),
            "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.directory / "node.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
            "ssl.principal.mapping.rules": f"RULE:^.*$/{USER}/",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "broker.heartbeat.interval.ms": 250,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "log.cleaner.enable": "false",
            "log.index.size.max.bytes": 65536,
            "log.segment.delete.delay.ms": 1000,
            **changes,
        }
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in (USER, LIMITED_USER))
        logins = {
            "plain": f"{_LOGIN}.plain.PlainLoginModule required {users};",
            "scram-sha-256": f"{_LOGIN}.scram.ScramLoginModule required;",
            "scram-sha-512": f"{_LOGIN}.scram.ScramLoginModule required;",
        }
        for listener in ("sasl", "sasltls"):
            for mechanism, login in logins.items():
                settings[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        self._settings_file.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
