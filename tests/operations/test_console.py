"""What a worker writes to its console."""

import json

import pytest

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
