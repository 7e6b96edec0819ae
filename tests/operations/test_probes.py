"""What an orchestrator and Prometheus see."""

import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from milvaion_worker.protocol.limits import LOG_ENTRIES_PER_ATTEMPT
from tests.support.jobs import fail, succeed, wait_at
from tests.support.network import HOST


def samples(page):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(page.text)
        for sample in family.samples
    }


def test_a_worker_is_alive_throughout_and_ready_only_while_it_takes_jobs(
    scheduler, broker, start_worker, start_proxy, gate, port, get
):
    def probes():
        return get("/livez").status_code, get("/readyz").status_code

    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        rabbitmq_url=broker.url(port=proxy.port),
        health_port=port,
    )
    assert probes() == (200, 200)
    assert get("/elsewhere").status_code == 404

    proxy.go_down()
    worker.wait_for_output("No connection to RabbitMQ")
    assert probes() == (200, 503)
    assert "no connection to RabbitMQ" in get("/readyz").text
    proxy.restore()
    worker.wait_for_output("Connected to RabbitMQ")
    assert probes() == (200, 200)
    assert samples(get("/metrics"))["milvaion_reconnects_total", "RabbitMQ"] == 1

    scheduler.dispatch("ExportJob").wait_until_running()
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    assert probes() == (200, 503)
    assert get("/readyz").text == "draining (SIGTERM)\n"
    gate.open()
    assert worker.wait_for_exit() == 0


@pytest.mark.parametrize("transport", ["memory"])
def test_a_worker_whose_event_loop_is_stuck_is_not_alive(scheduler, start_worker, gate, port, get):
    def stuck_backoff(retry_number):
        print("<stuck>", flush=True)
        gate.wait()
        return 0

    worker = start_worker(
        lambda worker: worker.add_job("MailJob", fail, backoff=stuck_backoff), health_port=port
    )
    scheduler.dispatch("MailJob")
    worker.wait_for_output("<stuck>")

    assert get("/livez").status_code == 503
    gate.open()
    assert get("/livez").status_code == 200


@pytest.mark.parametrize("transport", ["memory"])
def test_metrics_count_attempts_and_what_is_in_hand(scheduler, start_worker, gate, port, get):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.add_job("FlakyJob", fail, base_retry_delay=600)
        worker.add_job("ExportJob", wait_at(gate))

        @worker.job("ChattyJob")
        def chatter(ctx):
            for _ in range(LOG_ENTRIES_PER_ATTEMPT + 7):
                ctx.debug("")

    start_worker(app, health_port=port, max_parallel_jobs=1)
    for name in ("MailJob", "MailJob", "ChattyJob"):
        scheduler.dispatch(name).wait_until_finished()
    scheduler.dispatch("NoSuchJob", via="MailJob").wait_until_finished()
    scheduler.dispatch("FlakyJob").wait_for_log("Retrying")
    for _ in range(3):
        scheduler.dispatch("ExportJob")
    scheduler.catch_up()

    expected = {
        ("milvaion_attempts_total", "MailJob", "completed"): 2,
        ("milvaion_attempts_total", "MailJob", "failed"): 0,
        ("milvaion_attempts_total", "FlakyJob", "failed"): 1,
        ("milvaion_attempts_total", "(unknown)", "failed"): 1,
        ("milvaion_attempt_duration_seconds_count", "MailJob"): 2,
        ("milvaion_dropped_logs_total", "ChattyJob"): 7,
        ("milvaion_dropped_logs_total", "ExportJob"): 0,
        ("milvaion_reconnects_total", "Redis"): 0,
        ("milvaion_jobs_running",): 1,
        ("milvaion_jobs_waiting", "slot"): 2,
        ("milvaion_jobs_waiting", "time"): 1,
    }
    found = samples(get("/metrics"))
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize("transport", ["memory"])
def test_a_port_that_is_taken_stops_the_start_and_is_named(start_worker, port):
    with socket.create_server((HOST, port)):
        worker = start_worker(
            lambda worker: worker.add_job("MailJob", succeed), health_port=port, wait=False
        )

        assert worker.wait_for_exit() == 1
    assert f"Cannot listen on {HOST} port {port}" in worker.output
