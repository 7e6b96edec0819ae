"""Deliveries as each version of the scheduler, and other SDKs, send them."""

import json

import pytest

from tests.support.messages import Kind, Status, load_samples
from tests.support.workers import PROJECT

SAMPLES = load_samples("amqp-*")


def deliver(scheduler, sample, **changes):
    properties = {"headers": sample["headers"], **sample["properties"], **changes}
    occurrence = scheduler.expect(sample["expect"]["occurrenceId"], sample["expect"]["jobId"])
    body = sample["body"].encode()
    scheduler.broker.publish(sample["exchange"], sample["routingKey"], body, **properties)
    return occurrence


def describing_app(worker):
    @worker.job("SendEmailJob")
    def describe(ctx):
        return {
            "occurrenceId": ctx.occurrence_id,
            "jobId": ctx.job.id,
            "jobName": ctx.job.name,
            "retryCount": ctx.retry_count,
            "data": ctx.data,
            "executionTimeoutSeconds": ctx.job.execution_timeout,
        }


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_the_example_completes_every_sample(scheduler, start_script):
    worker = start_script(
        PROJECT / "examples" / "basic_worker.py",
        env={"MILVAION_WORKER_ID": "mail-worker", "MILVAION_LOG_LEVEL": "debug"},
    )

    occurrences = {name: deliver(scheduler, sample) for name, sample in SAMPLES.items()}

    outcomes = {name: each.wait_until_finished().status for name, each in occurrences.items()}
    assert outcomes == dict.fromkeys(SAMPLES, Status.COMPLETED)
    worker.stop()
    assert scheduler.count_queued("SendEmailJob") == 0
    assert (
        SAMPLES["amqp-late-manual-trigger"]["expect"]["data"]["smtpPassword"] not in worker.output
    )


def test_variables_work_as_an_env_file_leaves_them(scheduler, start_script):
    variables = {name: f' "{value}"\r' for name, value in scheduler.worker_variables().items()}
    variables |= {
        "MILVAION_RABBITMQ_QUEUE_TYPE": "Classic ",
        "MILVAION_MAX_PARALLEL_JOBS": "'7'\r",
        "MILVAION_HEARTBEAT_INTERVAL_SECONDS": "",
    }

    start_script(PROJECT / "examples" / "basic_worker.py", env=variables)

    registration = scheduler.wait_for(Kind.REGISTRATION)[0]
    assert (registration["workerId"], registration["maxParallelJobs"]) == (scheduler.worker_id, 7)


@pytest.mark.parametrize("encode", [str, str.encode], ids=["long strings", "byte arrays"])
def test_a_handler_gets_what_each_sample_means(scheduler, start_worker, encode):
    start_worker(describing_app, worker_id="mail-worker")

    for name, sample in SAMPLES.items():
        headers = {key: encode(str(value)) for key, value in sample["headers"].items()}
        # Without the property, only the headers can name the occurrence.
        occurrence = deliver(scheduler, sample, headers=headers, correlation_id=None)
        assert json.loads(occurrence.wait_until_finished().result) == sample["expect"], name


def test_the_correlation_id_is_enough_to_name_the_occurrence(scheduler, start_worker):
    start_worker(describing_app, worker_id="mail-worker")
    sample = SAMPLES["amqp-late-scheduled"]

    occurrence = deliver(scheduler, sample, headers=None)

    assert json.loads(occurrence.wait_until_finished().result) == sample["expect"]
