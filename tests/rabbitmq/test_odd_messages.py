"""Messages and names that the AMQP library would refuse."""

import time

from tests.support import amqp
from tests.support.jobs import succeed
from tests.support.messages import Kind, Status


def test_properties_that_cannot_be_decoded_do_not_stop_the_queue(scheduler, broker, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed))
    key = f"{scheduler.worker_id}.mail.job"

    broker.publish(amqp.JOBS_EXCHANGE, key, b"null", timestamp=time.time_ns() // 1000)
    broker.publish(amqp.JOBS_EXCHANGE, key, b"null", headers={b"\xff": "x"})

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    scheduler.wait_for(Kind.UNREADABLE, 2)
    assert "No connection" not in worker.output


def test_a_job_name_need_not_be_ascii(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("Grüße (neu)", succeed))

    assert scheduler.dispatch("Grüße (neu)").wait_until_finished().status is Status.COMPLETED
