"""With several hosts in rabbitmq_url, a worker uses whichever works. Each proxy plays a host."""

import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status
from tests.support.network import HOST


def app(worker):
    worker.add_job("MailJob", succeed)


@pytest.fixture
def hosts(broker, start_proxy):
    return [start_proxy(broker.server.port) for _ in range(3)]


@pytest.fixture
def urls(broker, hosts):
    return [broker.url(port=host.port) for host in hosts]


def test_a_running_job_outlives_the_move_to_the_next_host_that_works(
    scheduler, start_worker, hosts, urls, gate, runs
):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", runs.noting(wait_at(gate))), rabbitmq_url=urls
    )
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")

    hosts[1].go_down()
    hosts[0].go_down()
    seen = hosts[0].connections_seen

    worker.wait_for_output(f"Connected to RabbitMQ at amqp://{HOST}:{hosts[2].port}")
    assert f"No connection to RabbitMQ at amqp://{HOST}:{hosts[0].port}" in worker.output
    assert hosts[0].connections_seen == seen
    gate.open()
    assert occurrence.wait_until_finished().status is Status.COMPLETED
    assert runs.count(occurrence) == 1


def test_silent_hosts_do_not_use_up_the_startup_timeout(start_worker, hosts, urls):
    for host in hosts[:2]:
        host.swallow()

    # One silent host alone would be waited for during 10 s.
    worker = start_worker(app, rabbitmq_url=", ".join(urls), startup_timeout=9)

    for host in hosts[:2]:
        assert worker.output.count(f":{host.port}/%2F: it did not answer in time. Using") == 1


def test_a_host_that_refuses_is_not_fatal_while_another_may_yet_work(
    broker, start_worker, hosts, urls
):
    """A node that is booting refuses a vhost that it has yet to start."""
    hosts[0].go_down()
    worker = start_worker(app, wait=False, rabbitmq_url=[broker.server.url("booting"), urls[0]])
    worker.wait_for_output("every host failed")

    hosts[0].restore()

    worker.wait_until_ready()


def test_a_login_that_every_host_refuses_fails_at_once(broker, start_worker, hosts):
    urls = [broker.url(port=host.port, password="wrong-91ab") for host in hosts]

    worker = start_worker(app, wait=False, rabbitmq_url=urls, startup_timeout=600)

    assert worker.wait_for_exit() == 1
    assert "ConfigurationError: RabbitMQ refused the login" in worker.output
    assert "wrong-91ab" not in worker.output
