"""How a worker tells the scheduler about its jobs."""

import dataclasses
import json

from milvaion_worker.runtime.telemetry.host_usage import TreeUsage
from tests.support.jobs import succeed
from tests.support.messages import Kind


def test_a_worker_registers_its_jobs_with_their_limits_and_schemas(scheduler, start_worker):
    pattern = f"{scheduler.worker_id}.custom.*"

    def app(worker):
        @dataclasses.dataclass
        class Email:
            to: str
            copy: str | None = None

        @worker.job("SendEmailJob", execution_timeout=1.5, max_parallel_jobs=2)
        def send_email(ctx, email: Email) -> Email:
            return email

        worker.add_job("Cleanup", succeed, routing_pattern=pattern, consumer_id="janitor")

    start_worker(app, max_parallel_jobs=5, version="2.3.4", heartbeat_interval=0.5)

    registration = scheduler.wait_for(Kind.REGISTRATION)[0]

    assert registration["workerId"] == scheduler.worker_id
    assert (registration["version"], registration["maxParallelJobs"]) == ("2.3.4", 5)
    assert registration["routingPatterns"] == {
        "SendEmailJob": f"{scheduler.worker_id}.sendemail.*",
        "Cleanup": pattern,
    }
    for definitions in ("jobDataDefinitions", "jobResultDefinitions"):
        schema = json.loads(registration[definitions]["SendEmailJob"])
        assert schema["required"] == ["to"]
        assert schema["properties"]["copy"]["type"] == "string"
    metadata = json.loads(registration["metadata"])
    # Rounded up: a fraction breaks the scheduler's list of all workers, and 0 means dead.
    assert (metadata["Sdk"], metadata["HeartbeatInterval"]) == ("python", 1)
    assert {
        job["JobType"]: (job["ConsumerId"], job["MaxParallelJobs"], job["ExecutionTimeoutSeconds"])
        for job in metadata["JobConfigs"]
    } == {"SendEmailJob": ("sendemail-consumer", 2, 2), "Cleanup": ("janitor", 5, 3600)}
    assert scheduler.dispatch("Cleanup").wait_until_finished().result == "done"


def test_registration_is_repeated_since_the_scheduler_can_forget_it(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("ExportJob", succeed), heartbeat_interval=0.1)

    first, *repeats = scheduler.wait_for(Kind.REGISTRATION, 3)

    assert all(repeat.json == first.json for repeat in repeats)


def test_a_worker_that_stops_at_once_has_registered_and_sent_a_final_heartbeat(
    scheduler, start_worker, gate
):
    def app(worker):
        TreeUsage.sample = lambda _: gate.wait()  # As slow as can be.
        worker.add_job("ExportJob", succeed)

    worker = start_worker(app, stop_after=0.001)
    worker.wait_for_output("has stopped")
    gate.open()

    assert worker.wait_for_exit() == 0
    assert len(scheduler.registrations) == 1
    assert [beat["isStopping"] for beat in scheduler.heartbeats] == [True]
