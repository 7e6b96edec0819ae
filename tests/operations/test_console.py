"""What a worker writes to its console."""

import atexit
import contextlib
import json
import logging.config
import os
import threading

import pytest

from tests.support.jobs import fail
from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("transport", ["memory"])


def app(worker):
    @worker.job("MailJob", max_retries=0)
    def mail(ctx):
        ctx.log("two\nlines \x1b[2J")
        raise ValueError(f"cannot mail {ctx.data}")


def test_each_start_and_outcome_has_one_line_and_no_job_data(scheduler, start_worker):
    worker = start_worker(app)

    occurrence = scheduler.dispatch("MailJob", "s3cret-value").wait_until_finished()
    worker.stop()

    label = f"MailJob {occurrence.id}: "
    lines = [line.partition(label)[2] for line in worker.output.splitlines() if label in line]
    started, logged, failed = lines
    assert (started, logged) == ("started", r"two\nlines \x1b[2J")
    assert failed.startswith("failed after ")
    assert "s3cret-value" not in worker.output


def test_the_json_format_gives_one_object_for_each_line(scheduler, start_worker):
    worker = start_worker(app, env={"MILVAION_LOG_FORMAT": "JSON\r"})

    occurrence = scheduler.dispatch("MailJob", "s3cret-value").wait_until_finished()
    worker.stop()

    lines = [json.loads(line) for line in worker.output.splitlines()]
    _, _, failed = (line for line in lines if line.get("occurrence_id") == occurrence.id)
    assert (failed["level"], failed["job_name"], failed["outcome"]) == (
        "error",
        "MailJob",
        "failed",
    )
    assert "s3cret-value" not in worker.output


@pytest.mark.parametrize("when", ["import", "a job"])
def test_a_logging_configuration_does_not_silence_the_worker(scheduler, start_worker, when):
    def configure(ctx=None):
        logging.config.dictConfig(
            {
                "version": 1,
                "handlers": {"console": {"class": "logging.StreamHandler"}},
                "root": {"handlers": ["console"], "level": "INFO"},
            }
        )

    def app(worker):
        worker.add_job("MailJob", configure)
        if when == "import":
            configure()

    worker = start_worker(app, isolation="thread")

    occurrence = scheduler.dispatch("MailJob").wait_until_finished()
    worker.stop()

    assert worker.output.count(f"MailJob {occurrence.id}: completed") == 1


def test_an_app_can_still_disable_the_workers_logger(scheduler, start_worker):
    def app(worker):
        worker.options.logger.disabled = True
        worker.add_job("MailJob", fail, max_retries=0)

    worker = start_worker(app, wait=False)
    scheduler.wait_until(lambda: scheduler.heartbeats, "the worker to start")

    scheduler.dispatch("MailJob").wait_until_finished()
    worker.stop()

    assert "MailJob" not in worker.output


def fill_pipe(descriptor=2):
    """Make it a pipe that is full, and that nobody reads."""
    _, pipe = os.pipe()
    os.set_blocking(pipe, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x" * 4096)
    os.set_blocking(pipe, True)
    os.dup2(pipe, descriptor)


def hang_in_a_handler():
    handler = logging.Handler()
    handler.emit = lambda record: threading.Event().wait()
    logging.basicConfig(level="INFO", handlers=[handler])


@pytest.mark.parametrize("block_output", [fill_pipe, hang_in_a_handler])
def test_a_worker_whose_output_is_blocked_runs_jobs_and_exits(
    scheduler, start_worker, block_output
):
    def app(worker):
        block_output()
        atexit.register(print, "<exit hooks ran>", flush=True)
        # The broken backoff function makes the worker warn from its event loop.
        worker.add_job("MailJob", fail, max_retries=1, base_retry_delay=0, backoff=lambda _: None)

    worker = start_worker(app, wait=False)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.FAILED
    worker.stop()
    assert "<exit hooks ran>" in worker.output


def test_a_full_pipe_on_which_the_worker_is_not_blocked_is_left_to_its_reader(start_worker):
    def app(worker):
        fill_pipe(1)
        atexit.register(lambda: os.write(2, f"<{os.readlink('/dev/fd/1')}>".encode()))
        worker.add_job("MailJob", fail)

    worker = start_worker(app)

    worker.stop()

    assert "<pipe:" in worker.output


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_log_tracebacks_adds_the_message_and_traceback_which_forge_no_line(
    scheduler, start_worker, log_format
):
    worker = start_worker(app, log_tracebacks=True, env={"MILVAION_LOG_FORMAT": log_format})

    scheduler.dispatch("MailJob", "ada\nforged \x1b[2J").wait_until_finished()
    worker.stop()

    assert "ValueError: cannot mail ada" in worker.output
    assert "Traceback (most recent call last)" in worker.output
    assert "\nforged" not in worker.output
    assert "\x1b" not in worker.output


def logging_app(worker):
    @worker.job("MailJob")
    def mail(ctx):
        logging.getLogger("shop").warning("sending")
        logging.getLogger("shop").warning("renamed", extra={"job_name": "mine"})


@pytest.mark.parametrize(
    ("isolation", "job_log_level"), [("fork", "INFO"), ("spawn", None), ("thread", "INFO")]
)
def test_a_jobs_logging_lines_carry_its_name_and_occurrence(scheduler, start_worker, job_log_level):
    worker = start_worker(logging_app, job_log_level=job_log_level)

    occurrence = scheduler.dispatch("MailJob").wait_until_finished()
    worker.stop()

    assert f"WARNING shop: MailJob {occurrence.id}: sending\n" in worker.output
    assert f"WARNING shop: mine {occurrence.id}: renamed\n" in worker.output
    if job_log_level:
        data = {entry["message"]: entry["data"] for entry in occurrence.logs}
        assert (data["sending"], data["renamed"]) == (None, {"job_name": "mine"})


def test_the_apps_own_format_can_name_the_job_also_from_a_jobs_thread(scheduler, start_worker):
    def app(worker):
        handler = logging.StreamHandler()
        defaults = {"job_name": "-", "occurrence_id": "-"}
        line = "[%(job_name)s %(occurrence_id)s] %(message)s"
        handler.setFormatter(logging.Formatter(line, defaults=defaults))
        logging.basicConfig(level="INFO", handlers=[handler])

        @worker.job("MailJob")
        def mail(ctx):
            (thread := threading.Thread(target=logging.info, args=["sending"])).start()
            thread.join()

    worker = start_worker(app)

    occurrence = scheduler.dispatch("MailJob").wait_until_finished()
    worker.stop()

    assert f"[MailJob {occurrence.id}] sending\n" in worker.output
    assert "[- -] " in worker.output
