"""An error of ours, or a limit of the process, is named as such and does not stop the work."""

import resource

import httpx
import pytest

from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.transports.rabbitmq import delivery
from milvaion_worker.transports.rabbitmq.client import Connection
from tests.support.jobs import succeed
from tests.support.messages import Kind, Status
from tests.support.network import HOST, free_port


def break_while(path, owner, name, error):
    """Make a function of the worker's raise for as long as the file exists."""
    original = getattr(owner, name)

    def broken(*arguments):
        if path.exists():
            raise error
        return original(*arguments)

    setattr(owner, name, broken)


def test_a_bug_in_a_session_gets_one_traceback_and_the_session_starts_again(
    scheduler, broker, start_worker, start_proxy, tmp_path
):
    bug, port, proxy = tmp_path / "bug", free_port(), start_proxy(broker.server.port)

    def app(worker):
        worker.add_job("MailJob", succeed)
        break_while(bug, Connection, "raise_when_closed", KeyError("planted"))

    worker = start_worker(app, rabbitmq_url=broker.url(port=proxy.port), health_port=port)
    bug.touch()
    proxy.cut()  # The bug comes while the worker already counts RabbitMQ as away.
    scheduler.wait_until(lambda: proxy.connections_seen >= 8, "several tries")

    unready = httpx.get(f"http://{HOST}:{port}/readyz", trust_env=False)
    assert (unready.status_code, "internal error (KeyError" in unready.text) == (503, True)
    bug.unlink()
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    assert worker.output.count("KeyError: 'planted'") == worker.output.count("Traceback") == 1


def test_a_bug_in_the_work_with_redis_is_not_called_an_outage(start_worker, tmp_path):
    bug = tmp_path / "bug"
    bug.touch()

    def app(worker):
        worker.add_job("MailJob", succeed)
        break_while(bug, Fleet, "update", KeyError("planted"))

    worker = start_worker(app)
    bug.unlink()

    worker.wait_for_output("Connected to Redis")
    assert "KeyError: 'planted'" in worker.output
    assert "No connection" not in worker.output


def test_running_out_of_descriptors_is_named(scheduler, broker, start_worker, start_proxy):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", succeed), rabbitmq_url=broker.url(port=proxy.port)
    )
    limits = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)

    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    proxy.cut()
    worker.wait_for_output("this process is at a limit (too many open files)")
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, limits)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


@pytest.mark.parametrize("step", ["reading", "receiving"])
def test_a_bug_over_one_message_dead_letters_that_message_alone(
    scheduler, start_worker, tmp_path, step
):
    bug = tmp_path / "bug"

    def app(worker):
        worker.add_job("MailJob", succeed)
        place = (delivery, "read_job") if step == "reading" else (Attempts, "receive")
        break_while(bug, *place, KeyError("planted"))

    worker = start_worker(app, max_parallel_jobs=1)
    bug.touch()
    for _ in range(3):  # More than the prefetch window holds.
        scheduler.dispatch("MailJob")
    scheduler.wait_for(Kind.UNREADABLE, 3)
    bug.unlink()

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    worker.wait_for_output("KeyError: 'planted'", 3)
    assert "No connection" not in worker.output


def test_a_message_that_meets_a_shortage_comes_again(scheduler, start_worker, tmp_path):
    shortage = tmp_path / "shortage"

    def app(worker):
        worker.add_job("MailJob", succeed)
        break_while(shortage, delivery, "read_job", MemoryError())

    worker = start_worker(app)
    shortage.touch()
    occurrence = scheduler.dispatch("MailJob")
    worker.wait_for_output("out of memory")
    shortage.unlink()

    assert occurrence.wait_until_finished().status is Status.COMPLETED
