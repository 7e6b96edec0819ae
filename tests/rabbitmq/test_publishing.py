"""How a worker's messages travel, and when it lets go of a job."""

import contextlib
import json
import signal

import pytest

from milvaion_worker import PermanentJobError
from tests.support import amqp
from tests.support.jobs import fail, succeed, wait_at
from tests.support.messages import Kind, Status
from tests.support.rabbitmq_server import USER_WITHOUT_DELAYS

STATUS_QUEUE = "job_status_updates_queue"


@contextlib.contextmanager
def refusing(broker, queue):
    """Have the broker answer each publish to the queue with a nack, as when it is full."""
    policy = json.dumps({"max-length": 0, "overflow": "reject-publish"})
    broker.server.ctl("set_policy", "--apply-to", "queues", "full", f"^{queue}$", policy)
    try:
        yield
    finally:
        broker.server.ctl("clear_policy", "full")


def wait_for_second_try(scheduler, routing_key, text):
    """A worker that tries again has had its chance to ack too early."""

    def count_tries():
        published = scheduler.broker.publish_order
        return sum(key == routing_key and text in body for key, body in published)

    scheduler.wait_until(lambda: count_tries() >= 2, f"a second publish to {routing_key}")


def test_retries_and_dead_letters_have_headers_that_dotnet_can_read(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", fail, max_retries=1, base_retry_delay=0))

    occurrence = scheduler.dispatch("MailJob", {"to": "ada"}, novelty=1.5).wait_until_finished()

    (retry,) = occurrence.retries
    assert (retry["novelty"], retry["jobData"]) == (1.5, '{"to": "ada"}')
    for message in (retry, occurrence.wait_for_dead_letter()):
        # The harness has checked each header's AMQP type in the bytes.
        assert message.envelope_problems == []
        assert message.headers["CorrelationId"] == occurrence.id
        assert (message.headers["x-retry-count"], message.headers["MaxRetries"]) == (1, 1)


def test_logs_then_status_then_dead_letter(scheduler, broker, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", fail, max_retries=0))

    occurrence = scheduler.dispatch("MailJob").wait_until_finished()
    occurrence.wait_for_dead_letter()
    scheduler.catch_up()

    keys = [key for key, body in broker.publish_order if not key.startswith("worker_heartbeat")]
    assert keys[-3:] == ["worker_logs_queue", STATUS_QUEUE, amqp.DEAD_LETTER_KEY]


def test_a_heartbeat_follows_each_registration_which_resets_the_count(
    scheduler, broker, start_worker
):
    start_worker(lambda worker: worker.add_job("MailJob", succeed), heartbeat_interval=60)

    scheduler.wait_until(lambda: len(broker.publish_order) >= 2, "two messages")

    keys = [key for key, _ in broker.publish_order]
    assert keys == ["worker_registration_queue", "worker_heartbeat_queue"]


@pytest.mark.parametrize("refused", ["status", "dead letter", "retry"])
def test_a_job_is_not_acked_before_the_broker_confirms_its_outcome(
    scheduler, broker, start_worker, gate, refused
):
    def app(worker):
        @worker.job("MailJob", base_retry_delay=0)
        def mail(ctx):
            gate.wait()
            if refused == "dead letter":
                raise PermanentJobError("Not an address.")
            return fail(ctx) if refused == "retry" else "done"

    # With delay queues, a retry that its queue refuses would be safe in one of those.
    worker = start_worker(app, rabbitmq_url=broker.url(user=USER_WITHOUT_DELAYS))
    occurrence = scheduler.dispatch("MailJob")
    occurrence.wait_until_running()
    job_queue = amqp.job_queue(f"{scheduler.worker_id}.mail.*")
    queue, routing_key, text = {
        "status": (STATUS_QUEUE, STATUS_QUEUE, b"endTime"),
        "dead letter": (amqp.DEAD_LETTER_QUEUE, amqp.DEAD_LETTER_KEY, b"MailJob"),
        "retry": (job_queue, job_queue, b"MailJob"),
    }[refused]

    with refusing(broker, queue):
        gate.open()
        wait_for_second_try(scheduler, routing_key, text)
        worker.send_signal(signal.SIGKILL)
        scheduler.wait_until_queued("MailJob", 1)


def test_a_refused_outcome_is_sent_again_without_running_the_job_again(
    scheduler, broker, start_worker, gate
):
    worker = start_worker(lambda worker: worker.add_job("MailJob", wait_at(gate)))
    occurrence = scheduler.dispatch("MailJob")
    occurrence.wait_until_running()

    with refusing(broker, STATUS_QUEUE):
        gate.open()
        wait_for_second_try(scheduler, STATUS_QUEUE, b"endTime")

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    worker.stop()
    assert occurrence.log_messages.count("started") == 1
    assert scheduler.count_queued("MailJob") == 0


def test_a_job_that_never_started_is_handed_back_without_a_nack(scheduler, start_worker, gate):
    """A quorum queue drops a message after 20 nacks, which a few deploys could use up."""

    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", succeed)

    worker = start_worker(app, max_parallel_jobs=1, shutdown_timeout=0, job_heartbeat_interval=0.1)
    started = scheduler.dispatch("ExportJob")
    started.wait_for_log("started")
    waiting = scheduler.dispatch("MailJob", retry_count=2)
    scheduler.wait_until_queued("MailJob", 0)
    started.wait_for_job_heartbeats(2)  # The worker has read its socket since.

    worker.stop()

    (copy,) = scheduler.received(Kind.RETRY)
    assert waiting.retries == [copy]
    assert copy.headers["x-retry-count"] == 2
    assert "x-redelivered" in copy.headers
    scheduler.wait_until_queued("MailJob", 1)
