"""`inspect`, against a real worker's health port."""

import json
import socket
import threading

import pytest

from milvaion_worker import Limit
from tests.processes.stubborn import block_signals
from tests.support.network import HOST
from tests.support.rest import LATE

pytestmark = pytest.mark.parametrize("transport", ["memory"])

SECRET = {"customer": "s3cret-value"}


@pytest.fixture
def start(start_worker, port, gate):
    def export_rows(ctx):
        ctx.progress(3, 10, f"rows of {ctx.data}")
        ctx.log("running")
        gate.wait()

    def app(worker):
        worker.add_job("ExportJob", export_rows)
        worker.add_job("SerialJob", export_rows, max_parallel_jobs=1)
        worker.add_job("LimitedJob", export_rows, concurrency_limit=Limit(1, key="customer"))

    return lambda **options: start_worker(app, health_port=port, **options)


@pytest.fixture
def wait_for_reason(get, waiter):
    def wait(occurrence, reason):
        def has_it():
            reasons = {job["occurrence_id"]: job["reason"] for job in get("/jobs").json()["jobs"]}
            return reason in (reasons.get(occurrence.id) or "")

        waiter.until(has_it, f"the reason {reason!r}")

    return wait


def test_it_lists_running_and_held_jobs_and_no_job_data(
    cli, start, scheduler, port, wait_for_reason
):
    worker = start(max_parallel_jobs=3)
    running = []
    for name, reason in [
        ("LimitedJob", "is held by its concurrency_limit of 1 for each customer"),
        ("SerialJob", "is held by its max_parallel_jobs of 1"),
        ("ExportJob", "waits for a free slot"),
    ]:
        running.append(scheduler.dispatch(name, SECRET))
        running[-1].wait_for_log("running")
        wait_for_reason(held := scheduler.dispatch(name, SECRET), reason)

    table = cli("inspect", str(port), "--stacks")
    as_json = cli("inspect", "--json", env={"MILVAION_HEALTH_PORT": str(port)})

    headline, headings, first, *rest = table.stdout.splitlines()
    assert headline == f"{worker.instance_id} (pid {worker.pid}, 3 slots): 3 running, 3 held"
    assert headings.split() == ["JOB", "OCCURRENCE", "STATE", "PID", "AGE", "PROGRESS", "WHY"]
    jobs = json.loads(as_json.stdout)["jobs"]
    assert first.split()[:4] == ["LimitedJob", running[0].id, "running", str(jobs[0]["pid"])]
    assert "3 of 10 (30%)" in first
    assert sum("in export_rows" in line for line in rest) == 3
    assert rest[-1].split()[:4] == ["ExportJob", held.id, "held", "-"]
    assert rest[-1].endswith("waits for a free slot")
    assert [job["occurrence_id"] for job in jobs[:3]] == [each.id for each in running]
    assert {job["pid"] for job in jobs[:3]} < {process.pid for process in worker.family()}
    assert jobs[0]["age"] > jobs[2]["age"] > 0
    assert (jobs[0]["progress"], jobs[0]["stack"]) == ({"done": 3, "total": 10}, None)
    assert "s3cret" not in table.stdout + as_json.stdout


def test_it_shows_a_job_that_will_not_stop(start_worker, scheduler, port, wait_for_reason):
    def stubborn(ctx):
        block_signals()
        ctx.log("running")
        threading.Event().wait()

    start_worker(lambda w: w.add_job("StubbornJob", stubborn), health_port=port, kill_grace=600)
    (occurrence := scheduler.dispatch("StubbornJob")).wait_for_log("running")

    occurrence.cancel()

    wait_for_reason(occurrence, "was told to stop (cancelled)")


def test_it_takes_an_address_as_people_type_it(cli, start, port):
    start()

    for address in (f":{port}", f" {HOST}:{port}\r", f"http://{HOST}:{port}/metrics"):
        assert cli("inspect", address).stdout.endswith("0 running, 0 held\n")


@pytest.mark.parametrize("version", [LATE])
def test_it_says_why_it_cannot_ask(cli, api, transport):
    with socket.socket() as unheard:
        unheard.bind((HOST, 0))
        wrapping_round = unheard.getsockname()[1] + 2**16
        for arguments, code, text in [
            ([], 2, "Give the worker's health port"),
            ([str(wrapping_round)], 2, "The port cannot be"),
            ([f"{HOST}:{wrapping_round}"], 2, "The port cannot be"),
            ([HOST], 2, "must be PORT or HOST:PORT"),
            ([str(unheard.getsockname()[1])], 1, "No worker answers at"),
            ([api.options["api_url"]], 1, "is not the health port of a worker"),
        ]:
            done = cli("inspect", *arguments)
            assert (done.returncode, text in done.stderr) == (code, True), done.stderr


@pytest.mark.slow
def test_it_tells_a_frozen_worker_from_a_missing_one(cli, transport):
    with socket.create_server((HOST, 0)) as silent:
        done = cli("inspect", str(silent.getsockname()[1]))

    assert (done.returncode, "accepted the connection, but" in done.stderr) == (1, True)
