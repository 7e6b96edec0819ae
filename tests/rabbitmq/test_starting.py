"""A worker that cannot start says why. The harness fails any test that prints a real password."""

import signal
import socket

import pytest

from tests.support.jobs import succeed
from tests.support.messages import Status
from tests.support.network import HOST

WRONG_PASSWORD = "wrong-pass-91ab"


def app(worker):
    worker.add_job("MailJob", succeed)


@pytest.fixture
def error_of(start_worker, waiter):
    """Start a worker that has to give up, and return the exception that ends its output."""

    def run(**options):
        # Longer than any wait, so that only a worker that gives up at once passes.
        options = {"startup_timeout": 600, **options}
        worker = start_worker(app, wait=False, env={"MILVAION_LOG_LEVEL": "debug"}, **options)
        assert worker.wait_for_exit() == 1
        assert WRONG_PASSWORD not in worker.output
        waiter.until(lambda: not worker.family(), "the worker's processes to end")
        return worker.output.strip().splitlines()[-1]

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield reserved.getsockname()[1]


def test_an_unreachable_broker_is_named_after_the_startup_timeout(broker, error_of, closed_port):
    error = error_of(rabbitmq_url=broker.url(port=closed_port), startup_timeout=1)

    assert error.startswith("ConnectionError")
    assert "RabbitMQ" in error
    assert f"{HOST}:{closed_port}" in error


def test_a_broker_that_never_answers_is_given_up_too(broker, error_of, start_proxy):
    proxy = start_proxy(broker.server.port)
    proxy.swallow()

    error = error_of(rabbitmq_url=broker.url(port=proxy.port), startup_timeout=1)

    assert error.startswith("ConnectionError")
    assert f"{HOST}:{proxy.port}" in error


def test_a_wrong_rabbitmq_password_fails_at_once(broker, error_of):
    error = error_of(rabbitmq_url=broker.url(password=WRONG_PASSWORD))

    assert "ConfigurationError" in error
    assert "password" in error
    assert "MILVAION_RABBITMQ_URL" in error


def test_a_wrong_redis_password_fails_at_once(redis_server, error_of):
    error = error_of(redis_url=redis_server.url(password=WRONG_PASSWORD))

    assert "ConfigurationError" in error
    assert "MILVAION_REDIS_URL" in error


def test_an_unknown_virtual_host_fails_at_once(broker, error_of):
    error = error_of(rabbitmq_url=broker.server.url("nowhere"))

    assert "ConfigurationError" in error
    assert "'nowhere'" in error


@pytest.mark.parametrize(("queue_type", "wrong"), [("classic", "quorum"), ("quorum", "classic")])
def test_the_wrong_queue_type_fails_at_once_and_names_both_settings(error_of, wrong):
    error = error_of(queue_type=wrong)

    assert "ConfigurationError" in error
    assert "MILVAION_RABBITMQ_QUEUE_TYPE" in error
    assert "MilvaionConfig:RabbitMQ:QueueType" in error


def test_a_worker_waits_for_a_broker_that_is_late(
    scheduler, broker, start_worker, start_proxy, waiter
):
    proxy = start_proxy(broker.server.port)
    proxy.go_down()
    worker = start_worker(app, wait=False, rabbitmq_url=broker.url(port=proxy.port))
    waiter.until(lambda: proxy.connections_seen >= 2, "the worker to try twice")

    proxy.restore()

    worker.wait_until_ready()
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


def test_a_signal_ends_the_wait_for_a_broker(broker, start_worker, start_proxy, waiter):
    proxy = start_proxy(broker.server.port)
    proxy.go_down()
    url = broker.url(port=proxy.port)
    worker = start_worker(app, wait=False, rabbitmq_url=url, startup_timeout=600)
    waiter.until(lambda: proxy.connections_seen, "the worker to try to connect")

    worker.send_signal(signal.SIGTERM)

    assert worker.wait_for_exit() == 0


def test_jobs_run_over_amqps(scheduler, broker, start_worker):
    url = broker.url(scheme="amqps", port=broker.server.tls_port)

    start_worker(app, rabbitmq_url=f"{url}?cafile={broker.server.ca_file}")

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


@pytest.mark.parametrize("query", ["", "?no_verify_ssl=false"])
def test_an_untrusted_certificate_is_refused(broker, error_of, query):
    url = broker.url(scheme="amqps", port=broker.server.tls_port)

    assert "certificate" in error_of(rabbitmq_url=url + query, startup_timeout=3).lower()
