"""A worker and `check`, as a user whom real ACLs limit."""

import contextlib

import pytest
from confluent_kafka import Consumer

from tests.support.jobs import succeed, wait_at
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status

pytestmark = pytest.mark.real_kafka


def app(worker):
    worker.add_job("MailJob", succeed)


@pytest.fixture(autouse=True)
def _grant_everything(scheduler, broker):
    broker.allow_all_that_a_worker_does()


@pytest.fixture
def check(broker, start_script, tmp_path):
    """Returns the exit code, and the verdict and text of the line about a subject."""
    script = tmp_path / "app.py"
    script.write_text(
        "from milvaion_worker import Worker, WorkerOptions\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "worker.add_job('MailJob', lambda ctx: None)\n"
    )
    login = broker.limited_login()
    login["bootstrap_servers"] = login.pop("brokers")
    env = {f"MILVAION_KAFKA_{name.upper()}": value for name, value in login.items()}

    def run(subject="ACLs"):
        process = start_script("-m", "milvaion_worker", "check", script, wait=False, env=env)
        code = process.wait_for_exit()
        lines = (line.split(maxsplit=2) for line in process.output.splitlines())
        return code, *(f"{verdict} {text}" for verdict, about, text in lines if about == subject)

    return run


def test_check_names_each_missing_acl_and_leaves_no_trace(scheduler, broker, check):
    group, jobs = f"worker.{scheduler.worker_id}", f"jobs.{scheduler.worker_id}"
    broker.produce(broker.jobs, None, b"{}", {})
    assert check() == (0, f"ok This user may join {broker.group}, take jobs and report them")

    broker.stop_allowing("WRITE", jobs)
    code, line = check()
    assert code == 0
    assert line.startswith(f"warn This user lacks Write on the topic {broker.jobs},")

    broker.allow("DESCRIBE", jobs)  # Without it, Kafka hides the topic, as it does the other.
    broker.stop_allowing("WRITE", "status")
    broker.stop_allowing("READ", group, jobs)
    code, line = check()
    assert code == 1
    assert line.startswith(
        f"fail This Kafka user lacks Read on the group {broker.group}, the topic {broker.jobs}, "
        f"and Write on the topic {broker.prefix}milvaion.status. "
    )

    assert check("topics")[1] == f"warn Kafka hides {broker.prefix}milvaion.status from this user"

    groups = [each.group_id for each in broker.admin.list_consumer_groups().result().valid]
    assert broker.group not in groups
    assert (broker.records, len(broker.read_jobs())) == ([], 1)


def test_check_warns_of_members_with_which_the_worker_cannot_share_the_group(broker, check, waiter):
    settings = {"group.id": broker.group, "partition.assignment.strategy": "range"}
    with contextlib.closing(Consumer(broker.settings | settings)) as other:
        other.subscribe([broker.jobs])
        waiter.until(lambda: other.poll(0) or other.assignment(), "the other member to join")

        code, line = check("group")

    assert code == 0
    assert line.startswith(f"warn The members of {broker.group} use the assignor range.")
    assert check("group") == (0,)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_worker_that_may_not_report_jobs_does_not_start(
    scheduler, broker, start_worker, is_hidden
):
    if not is_hidden:
        broker.allow("DESCRIBE", "status")
    broker.stop_allowing("WRITE", "status")
    broker.produce(broker.jobs, None, b"{}", {})

    worker = start_worker(app, kafka=broker.options(**broker.limited_login()), wait=False)

    scheduler.wait_until(lambda: worker.exit_code or "is ready" in worker.output, "the start")
    assert "is ready" not in worker.output
    assert worker.wait_for_exit() == 1
    assert f"lacks Write on the topic {broker.prefix}milvaion.status" in worker.output
    assert (broker.records, broker.lag()) == ([], 1)


@pytest.mark.one_case
@pytest.mark.parametrize(("operation", "resource"), [("WRITE", "status"), ("READ", "worker.{}")])
def test_a_worker_that_loses_a_permission_takes_no_jobs_until_it_is_back(
    scheduler, broker, start_worker, readiness, gate, operation, resource
):
    resource = resource.format(scheduler.worker_id)
    broker.allow("DESCRIBE", resource)
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        kafka=broker.options(**broker.limited_login(), client_config={"session.timeout.ms": 2000}),
        health_port=readiness.port,
    )
    running = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    running.wait_for_log("started")
    running.wait_until_running()

    broker.stop_allowing(operation, resource)
    gate.open()
    readiness.wait_for(f"lacks {operation.title()} on")
    later = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    scheduler.wait_until(lambda: not broker.assignments(), "the worker to leave the group")
    assert "Taking no jobs" in worker.output
    assert later.id not in worker.output
    broker.allow(operation, resource)

    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    readiness.wait_until_ready()
    worker.stop()
    assert [(len(each.starts), each.status) for each in (running, later)] == [
        (1, Status.COMPLETED)
    ] * 2
