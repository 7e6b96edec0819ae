import io
import logging.handlers
import queue
import socket
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest

from milvaion_worker.events import JobFailed
from tests.support.network import HOST
from tests.support.waiting import DEADLINE
from tests.support.workers import worker_environment

pytestmark = pytest.mark.parametrize("transport", ["memory"])

NO_BROKER = {"log_level": 0}


def warnings_of(worker):
    return [line for line in worker.output.splitlines() if "WARNING" in line]


def hazardous(worker):
    import confluent_kafka
    import loguru
    import polars

    producer = confluent_kafka.Producer(NO_BROKER)
    polars.read_csv(b"a\n1")
    loguru.logger.add(io.StringIO(), enqueue=True)
    worker.add_job("SendJob", lambda ctx: producer.produce("orders", b""))
    worker.on(JobFailed)(lambda event: producer.produce("failures", b""))


def test_each_hazard_is_named_once_with_its_effect_and_its_remedy(start_worker):
    kafka, polars, loguru = warnings_of(start_worker(hazardous))

    assert "Producer will be Completed with nothing sent" in kafka
    assert "Create it in a dependency" in kafka
    assert "a job that uses polars will hang" in polars
    assert 'isolation="spawn"' in polars
    assert "every later job that logs will hang" in loguru
    assert "Remove enqueue=True" in loguru


def test_jobs_in_threads_have_none_of_these_hazards(start_worker):
    assert warnings_of(start_worker(hazardous, isolation="thread")) == []


def test_spawning_the_one_job_that_uses_a_library_is_a_remedy(scheduler, start_worker):
    def app(worker):
        import confluent_kafka
        import polars

        producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        frame = polars.read_csv(b"a\n1\n2")

        @worker.job("SendJob", isolation="spawn")
        def send(ctx):
            producer.produce("orders", b"")
            return [producer.flush(), frame.select(polars.col("a").sum()).item()]

        worker.add_job("PingJob", lambda ctx: None)

    worker = start_worker(app, max_parallel_jobs=1)

    assert scheduler.dispatch("SendJob").wait_until_finished().result == "[0,3]"
    assert warnings_of(worker) == []


def test_what_works_in_jobs_raises_no_alarm(scheduler, start_worker):
    def app(worker):
        import confluent_kafka
        import loguru
        import numpy
        import polars
        import prometheus_client
        import sentry_sdk
        from opentelemetry.sdk.trace import export

        unheard = socket.socket()
        unheard.bind((HOST, 0))
        sentry_sdk.init(
            f"http://key@{HOST}:{unheard.getsockname()[1]}/1", default_integrations=False
        )
        sentry_sdk.capture_message("starts the thread that sends")
        spans = export.BatchSpanProcessor(export.ConsoleSpanExporter())
        prometheus_client.start_http_server(0, HOST)
        logging.handlers.QueueListener(queue.Queue()).start()
        loguru.logger.add(io.StringIO())
        matrix = numpy.ones((200, 200)) @ numpy.ones((200, 200))
        frame = polars.DataFrame({"a": [1, 2]})
        for_listener = confluent_kafka.Producer(NO_BROKER)
        worker.on(JobFailed)(lambda event: for_listener.produce("failures", b""))

        @worker.job("SumJob")
        def add(ctx):
            assert unheard
            assert spans.force_flush()
            assert (matrix @ matrix).any()
            return frame.select(polars.col("a").sum()).item()

    worker = start_worker(app)

    assert scheduler.dispatch("SumJob").wait_until_finished().result == "3"
    assert warnings_of(worker) == []


def stand_in_for_torch():
    sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)


def stand_in_for_the_driver():
    Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text("cuda-EvtHandlr")


@pytest.mark.parametrize("start_cuda", [stand_in_for_torch, stand_in_for_the_driver])
def test_the_signs_of_a_cuda_context_are_named(start_worker, start_cuda):
    def app(worker):
        worker.warm_up(start_cuda)
        worker.add_job("InferJob", lambda ctx: None)

    [warning] = warnings_of(start_worker(app))

    assert "CUDA was started before the fork" in warning


def test_a_library_whose_internals_have_changed_hides_no_other_hazard(start_worker):
    def app(worker):
        sys.modules["torch.cuda"] = types.SimpleNamespace()
        threading.Thread(target=threading.Event().wait, name="pump", daemon=True).start()
        worker.add_job("InferJob", lambda ctx: None)

    [warning] = warnings_of(start_worker(app))

    assert "will not exist in jobs: pump." in warning


def test_try_warns_and_imports_no_library_to_do_so(tmp_path, transport):
    (tmp_path / "app.py").write_text(
        "import sys, threading\n"
        "from milvaion_worker import *\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "threading.Thread(target=threading.Event().wait, name='pump', daemon=True).start()\n"
        "LIBRARIES = {'confluent_kafka', 'gevent', 'loguru', 'polars', 'prometheus_client'}\n"
        "worker.add_job('ListJob', lambda ctx: sorted(LIBRARIES & sys.modules.keys()))\n"
    )
    command = [sys.executable, "-m", "milvaion_worker", "try", tmp_path / "app.py", "ListJob"]

    done = subprocess.run(
        command, env=worker_environment(), capture_output=True, text=True, timeout=DEADLINE
    )

    assert "will not exist in jobs: pump." in done.stderr
    assert done.stdout.endswith("[]\n")
