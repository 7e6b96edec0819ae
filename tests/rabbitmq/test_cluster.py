"""A node dies, and with it the classic queues that it holds."""

import os
import signal

import pytest

from tests.support import amqp
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status
from tests.support.rabbitmq_cluster import RabbitMQCluster

pytestmark = pytest.mark.slow

STATUS_QUEUE = "job_status_updates_queue"


@pytest.fixture(scope="module")
def cluster(sandbox):
    # Debian's RabbitMQ 3 needs no majority. RabbitMQ 4.2 cannot change a binding without one.
    cluster = RabbitMQCluster(sandbox, 3 if os.environ.get("TEST_RABBITMQ_SERVER") else 2)
    yield cluster
    for node in cluster.nodes:
        node.kill()


@pytest.fixture
def rabbitmq_server(cluster):
    """The node of the scheduler and its queues, which stays up."""
    cluster.start()
    return cluster.nodes[0]


@pytest.fixture
def doomed(cluster):
    return cluster.nodes[1]


def create_on(node, queue, arguments=None):
    with node.connect() as connection:
        connection.channel().queue_declare(queue, durable=True, arguments=arguments)


def test_while_a_job_queues_node_is_down_the_other_queues_go_on(
    scheduler, broker, doomed, start_worker, start_script, gate, tmp_path
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", succeed)

    mail_queue = amqp.job_queue(f"{scheduler.worker_id}.mail.*")
    warning = f"Cannot use RabbitMQ's queue {mail_queue}"
    create_on(doomed, mail_queue, amqp.JOB_QUEUE_ARGUMENTS)
    staying = start_worker(app)
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")
    moving = start_worker(app, rabbitmq_url=[doomed.url(), broker.url()])

    doomed.kill()

    moving.wait_for_output(f"Connected to RabbitMQ at amqp://127.0.0.1:{broker.server.port}")
    new = start_worker(app, rabbitmq_url=[doomed.url(), broker.url()], stop_when_empty=True)
    for worker in (staying, moving, new):
        worker.wait_for_output(warning)
    gate.open()
    assert running.wait_until_finished().log_messages == ["started"]
    for worker in (staying, moving):
        worker.stop()
        assert worker.output.count(warning) == 1
        assert "dropped a redelivery" not in worker.output
    assert "No connection" not in staying.output
    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED

    (tmp_path / "app.py").write_text(
        "from milvaion_worker import Worker, WorkerOptions\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "worker.add_job('MailJob', lambda ctx: None)\n"
    )
    check = start_script("-m", "milvaion_worker", "check", tmp_path / "app.py", wait=False)
    check.wait_for_output(f"Cannot use the queue {mail_queue}")

    assert new.exit_code is None  # The queue that is down may hold jobs.
    patient = start_worker(app)
    new.stop()
    doomed.start()

    patient.wait_for_output(f"Connected to RabbitMQ's queue {mail_queue} again")
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    assert patient.output.count(warning) == 1


@pytest.fixture
def status_queue_on_the_doomed_node(rabbitmq_server, doomed):
    """Use it before `scheduler`, which then finds the queue there."""

    def delete():
        with rabbitmq_server.connect() as connection:
            connection.channel().queue_delete(STATUS_QUEUE)

    delete()
    create_on(doomed, STATUS_QUEUE)
    yield
    doomed.start()
    delete()


@pytest.mark.usefixtures("status_queue_on_the_doomed_node")
def test_while_the_status_queues_node_is_down_no_job_is_acknowledged(
    scheduler, doomed, start_worker, port, get
):
    def app(worker):
        worker.add_job("MailJob", succeed)

    warning = f"Cannot use RabbitMQ's queue {STATUS_QUEUE}"
    first = start_worker(app, claim_timeout=2)
    scheduler.dispatch("MailJob").wait_until_finished()
    doomed.kill()

    occurrence = scheduler.dispatch("MailJob")
    occurrence.allow_another_run()
    first.wait_for_output("completed after", 2)
    first.wait_for_output(warning)
    first.send_signal(signal.SIGKILL)
    scheduler.wait_until_queued("MailJob", 1)

    second = start_worker(app, health_port=port)
    second.wait_for_output(warning)
    second.wait_for_output("completed after")
    assert STATUS_QUEUE in get("/readyz").text
    doomed.start()

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    scheduler.wait_until(lambda: get("/readyz").status_code == 200, "the worker to be ready")
    second.stop()
    assert second.output.count(warning) == second.output.count("completed after") == 1
    assert scheduler.count_queued("MailJob") == 0
