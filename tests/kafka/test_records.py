"""What is written to Kafka, byte for byte, and what is too large for it."""

import uuid

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.jobs import hang, succeed
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.kafka_mock import produce_with_raw_header_name
from tests.support.messages import Kind, Status, load_samples


def configure(broker, stream, setting, value):
    entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource(
        "topic", f"{broker.prefix}milvaion.{stream}", incremental_configs=[entry]
    )
    broker.admin.incremental_alter_configs([topic])[topic].result()


def test_unreadable_records_and_tombstones_go_to_the_dlq_unchanged(scheduler, broker, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed))
    occurrence_id = str(uuid.uuid4()).encode()
    odd = [("trace", b"\xff\x00"), ("trace", b"again"), ("empty", None)]
    retry_headers = load_samples("kafka-retry")["kafka-retry"]["headers"]

    broker.produce(broker.jobs, b"\xfekey", None, odd)
    broker.produce(broker.jobs, None, b"\xff{", [("OccurrenceId", occurrence_id)])
    broker.produce(broker.retries, ON_FIRST, f'{{"id": "{ON_FIRST}"}}', retry_headers)
    scheduler.wait_for(Kind.UNREADABLE, 3)
    worker.stop()

    letters = {r.key(): r for r in broker.records if r.topic().endswith(".dlq")}
    tombstone, garbage = letters[b"\xfekey"], letters[occurrence_id]
    nameless = letters[retry_headers["OccurrenceId"].encode()]
    assert (tombstone.value(), garbage.value()) == (None, b"\xff{")
    assert tombstone.headers()[:-1] == [*odd, ("x-original-topic", broker.jobs.encode())]
    assert dict(nameless.headers())["x-original-topic"] == broker.retries.encode()
    assert garbage.headers()[-1][0] == "x-dlq-reason"
    assert broker.lag() == 0


def test_a_header_name_that_is_not_utf8_costs_only_its_own_record(scheduler, broker, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed))
    # Python checks the binding's result only until it has specialised the code that calls it.
    for earlier in [scheduler.dispatch("MailJob") for _ in range(20)]:
        earlier.wait_until_finished()

    produce_with_raw_header_name(broker.server.port, broker.jobs, b"{}", b"\xff")
    behind_it = [scheduler.dispatch("MailJob", job_id=key) for key in (ON_FIRST, ON_SECOND)]

    assert {each.wait_until_finished().status for each in behind_it} == {Status.COMPLETED}
    scheduler.wait_for(Kind.UNREADABLE)
    worker.stop()
    [letter] = [record for record in broker.records if record.topic().endswith(".dlq")]
    assert letter.value() == b"{}"
    assert b"not UTF-8" in dict(letter.headers())["x-dlq-reason"]
    assert broker.lag() == 0


def test_an_interrupted_record_is_written_back_and_one_not_started_is_left(
    scheduler, broker, start_worker
):
    sample = load_samples("kafka-late-scheduled")["kafka-late-scheduled"]
    worker = start_worker(
        lambda worker: worker.add_job("SendEmailJob", hang),
        max_parallel_jobs=1,
        shutdown_timeout=0.1,
    )
    started = scheduler.expect(sample["expect"]["occurrenceId"], sample["key"])
    broker.produce(broker.jobs, sample["key"], sample["body"], sample["headers"])
    started.wait_for_log("started")
    scheduler.dispatch("SendEmailJob", job_id=sample["key"])

    worker.stop()

    original, _, copy = broker.read_jobs()
    assert (copy.key(), copy.value()) == (original.key(), original.value())
    place = f"{broker.jobs}:{original.partition()}:0".encode()
    assert copy.headers() == [*original.headers(), ("x-redelivered", place)]
    assert broker.commits()[broker.jobs, original.partition()] == (1, "")


@pytest.mark.real_kafka
def test_the_largest_results_and_logs_fit_a_default_broker(scheduler, start_worker):
    def app(worker):
        @worker.job("ReportJob", max_retries=0)
        def report(ctx, size: int):
            for _ in range(30):
                ctx.log("\x01" * 30_000)  # Six bytes each in JSON.
            return "x" * size

    worker = start_worker(app)

    fitting, too_large = (scheduler.dispatch("ReportJob", size) for size in (899_000, 3_000_000))

    assert len(fitting.wait_until_finished().result) == 899_000
    assert too_large.wait_until_finished().final_statuses
    worker.stop()
    assert sum(len(text) > 1000 for text in fitting.log_messages) == 30
    assert "Kafka refused" not in worker.output


@pytest.mark.real_kafka
def test_no_commit_passes_an_outcome_that_the_broker_refuses(scheduler, broker, start_worker):
    def app(worker):
        worker.add_job("ReportJob", lambda ctx: "x" * 50_000)
        worker.add_job("MailJob", succeed)

    configure(broker, "status", "max.message.bytes", 20_000)
    worker = start_worker(app)
    report = scheduler.dispatch("ReportJob", job_id=ON_FIRST)
    worker.wait_for_output("Kafka refused a record")
    scheduler.dispatch("MailJob", job_id=ON_FIRST)

    scheduler.wait_until(lambda: broker.count_queued() == 1, "the later job to be committed")
    assert broker.commits()[broker.jobs, 0] == (0, "mw1:0:1,1")
    configure(broker, "status", "max.message.bytes", 1_000_000)
    assert report.wait_until_finished().status is Status.COMPLETED
    scheduler.wait_until(lambda: broker.lag() == 0, "the commit")


@pytest.mark.slow
@pytest.mark.real_kafka
def test_a_worker_takes_no_jobs_while_a_topic_for_outcomes_takes_no_records(
    scheduler, broker, start_worker, readiness
):
    oldest_record = "message.timestamp.before.max.ms"
    for stream in ("status", "logs"):
        configure(broker, stream, oldest_record, 0)
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", succeed), health_port=readiness.port
    )
    first = scheduler.dispatch("MailJob")
    readiness.wait_for(f"Kafka takes no records for {broker.prefix}milvaion.status")

    later = scheduler.dispatch("MailJob")
    refusal = f"Kafka refused a record for {broker.prefix}milvaion.status"
    worker.wait_for_output(refusal, worker.output.count(refusal) + 2)
    assert later.id not in worker.output
    configure(broker, "status", oldest_record, 60_000)

    assert {each.wait_until_finished().status for each in (first, later)} == {Status.COMPLETED}
    readiness.wait_until_ready()
