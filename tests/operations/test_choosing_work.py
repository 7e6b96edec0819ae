"""Which jobs an instance takes, and in which order."""

import json

import pytest

from milvaion_worker import ConfigurationError, Worker, WorkerOptions
from milvaion_worker.events import JobStarted
from milvaion_worker.worker import app_of
from tests.support import amqp
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status


def test_an_instance_takes_only_its_jobs_and_registers_all(scheduler, start_worker):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.add_job("ExportJob", succeed)

    worker = start_worker(app, jobs="mailjob")

    export = scheduler.dispatch("ExportJob")
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    worker.stop()

    assert export.statuses == []
    assert scheduler.count_queued("ExportJob") == 1
    assert scheduler.registrations[0]["jobTypes"] == ["MailJob", "ExportJob"]
    assert "slots for: MailJob\n" in worker.output


def test_a_job_that_is_only_registered_stays_with_the_other_sdk_that_reads_its_queue(
    scheduler, broker, start_worker
):
    pattern = f"{scheduler.worker_id}.billing.*"
    queue, schema = amqp.job_queue(pattern), '{"type":"object","required":["to"]}'
    broker.channel.queue_declare(queue, durable=True, arguments=amqp.JOB_QUEUE_ARGUMENTS)
    broker.channel.queue_bind(queue, amqp.JOBS_EXCHANGE, pattern)

    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.add_job("InvoiceJob", succeed, routing_pattern=pattern, data_schema=schema)

    start_worker(app, jobs="MailJob", fleet_capacity=104)
    invoice = scheduler.dispatch("InvoiceJob")

    assert broker.count_consumers(pattern) == 0
    delivery, properties, _ = broker.channel.basic_get(queue, auto_ack=True)
    assert (properties.correlation_id, delivery.redelivered) == (invoice.id, False)
    registration = scheduler.registry.registration
    assert registration["jobDataDefinitions"]["InvoiceJob"] == schema
    configs = json.loads(registration["metadata"])["JobConfigs"]
    assert [config["MaxParallelJobs"] for config in configs] == [104, 104]


@pytest.mark.parametrize("transport", ["memory"])
@pytest.mark.parametrize(
    ("jobs", "order"), [(None, "ABCABC"), ("C, *", "CCABAB"), (["*", "A"], "BCBCAA")]
)
def test_scarce_slots_go_to_the_preferred_names_and_else_in_turn(
    scheduler, start_worker, gate, jobs, order
):
    def app(worker):
        worker.add_job("Blocker", wait_at(gate))
        for name in "ABC":
            worker.add_job(name, succeed)
        worker.on(JobStarted)(lambda event: print(f"<{event.job_name}>", flush=True))

    worker = start_worker(app, jobs=jobs, max_parallel_jobs=1)
    scheduler.dispatch("Blocker").wait_until_running()
    occurrences = [scheduler.dispatch(name) for name in "AABBCC"]
    scheduler.catch_up()
    gate.open()
    for occurrence in occurrences:
        occurrence.wait_until_finished()
    worker.stop()

    started = [line[1] for line in worker.output.splitlines() if line in ("<A>", "<B>", "<C>")]
    assert "".join(started) == order


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": "MialJob"}, "Did you mean 'MailJob'"),
        ({"jobs": "MailJob,Mail", "transport": "kafka"}, "share one topic"),
        ({"jobs": "MailJob"}, "share a queue"),
    ],
)
def test_a_selection_that_cannot_work_is_refused_with_the_reason(options, message):
    worker = Worker(WorkerOptions(worker_id="shop", **options))
    for name in ("MailJob", "Mail", "ExportJob"):
        worker.add_job(name, succeed)

    with pytest.raises(ConfigurationError, match=message):
        app_of(worker)
