"""Kafka's options, and what choosing a transport imports."""

import subprocess
import sys

import pytest

from milvaion_worker import ConfigurationError, KafkaOptions, Worker, WorkerOptions
from milvaion_worker.transports.kafka import settings


def test_variables_choose_and_set_up_kafka(set_variables):
    set_variables(
        TRANSPORT="kafka",
        KAFKA_BOOTSTRAP_SERVERS="one:9092, two:9093",
        KAFKA_PARTITIONS="3",
        KAFKA_SASL_MECHANISM="SCRAM-SHA-512",
        KAFKA_SASL_USERNAME="worker",
        KAFKA_SASL_PASSWORD="s3cret",
    )

    options = WorkerOptions.from_env()

    assert (options.transport, options.kafka.brokers) == ("kafka", ("one:9092", "two:9093"))
    assert (options.kafka.num_partitions, options.kafka.sasl_mechanism) == (3, "scram-sha-512")
    assert "s3cret" not in repr(options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"brokers": ""}, "brokers"),
        ({"topic_prefix": "a b"}, "TopicPrefix"),
        ({"replication_factor": 0}, "replication_factor"),
        ({"sasl_mechanism": "plain", "sasl_username": "worker"}, "MILVAION_KAFKA_SASL_PASSWORD"),
        ({"client_config": {"enable.auto.commit": True}}, "enable.auto.commit"),
        ({"client_config": {"partition.assignment.strategy": "range"}}, "assignment.strategy"),
        ({"client_config": {"group.protocol": "consumer"}}, "group.protocol from 'classic'"),
        ({"client_config": {"session.timeout.ms": "10s"}}, "session.timeout.ms .* a number"),
    ],
)
def test_a_wrong_option_is_named(options, named):
    with pytest.raises(ConfigurationError, match=named):
        KafkaOptions(**options)


@pytest.mark.parametrize("spelling", ["Classic", None])
def test_the_classic_group_protocol_is_pinned_and_may_be_spelled_out(spelling):
    options = KafkaOptions(client_config={"group.protocol": spelling})

    assert settings.for_consumer(options, "group")["group.protocol"] == "classic"


def test_without_the_extra_a_kafka_worker_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)

    worker = Worker(WorkerOptions(worker_id="mail-worker", transport="kafka"))

    with pytest.raises(ConfigurationError, match=r"pip install .*\[kafka\]"):
        worker.run()


def test_a_rabbitmq_worker_never_imports_the_client():
    modules = "milvaion_worker.runtime.assembly, milvaion_worker.transports.rabbitmq"
    script = f"import sys, {modules}; print('confluent_kafka' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
