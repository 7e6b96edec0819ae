"""Topics, TLS and logins. The harness fails any test that prints the real password."""

import socket

import pytest

from tests.support.jobs import succeed
from tests.support.kafka_server import PASSWORD, USER
from tests.support.messages import Status
from tests.support.network import HOST

WRONG_PASSWORD = "wrong-pass-91ab"
TOPICS = ("jobs.mail", "jobs.mail.retry", "status", "logs", "heartbeats", "registrations", "dlq")


def app(worker):
    worker.add_job("MailJob", succeed)


def login(mechanism, password=PASSWORD):
    return {"sasl_mechanism": mechanism, "sasl_username": USER, "sasl_password": password}


@pytest.fixture
def errors_of(broker, start_worker):
    """Start a worker with each set of Kafka options, and return the exceptions that end them."""

    def run(*cases, startup_timeout=600):
        workers = [
            start_worker(
                app, wait=False, kafka=broker.options(**case), startup_timeout=startup_timeout
            )
            for case in cases
        ]
        for worker in workers:
            assert worker.wait_for_exit() == 1
            assert WRONG_PASSWORD not in worker.output
        return [worker.output.strip().splitlines()[-1] for worker in workers]

    return run


@pytest.mark.parametrize("is_reachable", [True, False])
def test_no_client_outlives_the_worker(broker, start_worker, is_reachable):
    """One that is in a TLS handshake at the exit crashes the process, but only now and then."""

    def counting_app(worker):
        import atexit
        from pathlib import Path

        def count_client_threads():
            names = [comm.read_text() for comm in Path("/proc/self/task").glob("*/comm")]
            print(f"<{sum(name.startswith('rdk:') for name in names)} client threads>")

        atexit.register(count_client_threads)
        worker.add_job("MailJob", succeed)

    if is_reachable:
        worker = start_worker(counting_app)
        broker.wait_until_shared_by(1)  # A member cannot close while it waits to join.
        worker.stop()
    else:
        with socket.socket() as unheard:
            unheard.bind((HOST, 0))
            kafka = broker.options(port=unheard.getsockname()[1])
            worker = start_worker(counting_app, wait=False, kafka=kafka, startup_timeout=0.5)
            assert worker.wait_for_exit() == 1

    assert "<0 client threads>" in worker.output


def test_variables_alone_move_an_app_to_kafka_and_its_jobs_never_load_the_client(
    scheduler, start_script, tmp_path
):
    script = tmp_path / "app.py"
    script.write_text(
        "import sys\n"
        "from milvaion_worker import Worker, WorkerOptions\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "worker.add_job('ListJob', lambda ctx: ' '.join(sys.modules))\n"
        "worker.run()\n"
    )
    start_script(script)

    modules = scheduler.dispatch("ListJob").wait_until_finished().result.split()

    assert "milvaion_worker" in modules
    assert "confluent_kafka" not in modules


@pytest.mark.real_kafka
def test_it_creates_its_topics_and_joins_the_group_of_the_other_sdks(broker, start_worker, waiter):
    prefix = f"{broker.prefix}New-"
    name = f"{prefix}milvaion.worker.mail"

    def stable_group():
        group = broker.admin.describe_consumer_groups([name])[name].result()
        return group.state.name == "STABLE" and group

    start_worker(app, worker_id="Mail", kafka=broker.options(topic_prefix=prefix, num_partitions=3))

    group = waiter.until(stable_group, "the worker to join")
    topics = broker.admin.list_topics().topics
    made = {topic: len(topics[topic].partitions) for topic in topics if topic.startswith(prefix)}
    assert made.pop(f"{prefix}milvaion.jobs.mail.delay") == 8
    assert made == {f"{prefix}milvaion.{topic}": 3 for topic in TOPICS}
    assert group.partition_assignor == "cooperative-sticky"


def test_a_missing_topic_is_named_when_it_may_not_create_it(broker, errors_of):
    [error] = errors_of({"topic_prefix": "absent.", "auto_create_topics": False})

    assert "ConfigurationError" in error
    assert f"absent.{broker.retries.removeprefix(broker.prefix)}" in error
    assert "absent.milvaion.dlq" in error


@pytest.mark.real_kafka
def test_what_the_cluster_refuses_ends_the_worker_with_the_cause(broker, errors_of):
    too_short = {"session.timeout.ms": 100, "heartbeat.interval.ms": 30}

    topic, group = errors_of(
        {"topic_prefix": "refused.", "replication_factor": 3}, {"client_config": too_short}
    )

    assert "refused to create the topic refused.milvaion." in topic
    assert f"refused the group {broker.group}" in group


def test_an_unreachable_broker_is_named_after_the_startup_timeout(errors_of):
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        port = reserved.getsockname()[1]

        [error] = errors_of({"port": port}, startup_timeout=1)

    assert error.startswith("ConnectionError")
    assert f"Kafka at {HOST}:{port}" in error


@pytest.mark.one_case
@pytest.mark.real_kafka
@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [
        ("TLS", None),
        ("MUTUAL", None),
        ("SASLTLS", "plain"),
        ("SASL", "scram-sha-256"),
        ("SASLTLS", "scram-sha-512"),
    ],
)
def test_jobs_run_over_a_secured_listener(scheduler, broker, start_worker, listener, mechanism):
    server = broker.server
    options = login(mechanism) if mechanism else {}
    if listener != "SASL":
        options["tls_ca_file"] = server.ca_file
    if listener == "MUTUAL":
        options |= {
            "tls_cert_file": server.client_cert_file,
            "tls_key_file": server.client_key_file,
        }

    start_worker(app, kafka=broker.options(port=server.ports[listener], **options))

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


@pytest.mark.real_kafka
def test_wrong_credentials_fail_at_the_start_and_say_so(broker, errors_of):
    ports = broker.server.ports

    plain, scram, untrusted, anonymous = errors_of(
        {"port": ports["SASL"], **login("plain", WRONG_PASSWORD)},
        {"port": ports["SASL"], **login("scram-sha-512", WRONG_PASSWORD)},
        {"port": ports["TLS"], "tls": True},
        {"port": ports["MUTUAL"], "tls_ca_file": broker.server.ca_file},
    )

    for error in (plain, scram):
        assert "ConfigurationError: Kafka refused the login" in error
    for error in (untrusted, anonymous):
        assert "ConfigurationError: The TLS handshake with Kafka failed" in error
