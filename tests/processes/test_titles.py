"""`ps` says what each process of a worker does."""

import json

import psutil
import pytest

from tests.processes.stubborn import announce, processes_of

pytestmark = pytest.mark.posix_only


def title_of(process):
    return " ".join(process.cmdline()).strip()


def test_a_title_names_the_job_and_occurrence_until_the_job_ends(
    scheduler, start_worker, gate, waiter, isolation
):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            announce(ctx)
            gate.wait()

        @worker.job("FetchJob", concurrency_per_process=5)
        async def fetch(ctx):
            announce(ctx)
            await gate.wait_on_loop()

    worker = start_worker(app, jobs_per_process=0, max_parallel_jobs=2)
    export, fetch = scheduler.dispatch("ExportJob"), scheduler.dispatch("FetchJob")
    (sole,), (shared,) = processes_of(export), processes_of(fetch)
    prefix = f"milvaion-worker {scheduler.worker_id}: "

    assert title_of(sole) == f"{prefix}ExportJob {export.id}"
    assert title_of(shared) == f"{prefix}FetchJob (shared)"
    template = "milvaion-worker: spawn template" if isolation == "spawn" else f"{prefix}template"
    assert title_of(sole.parent()) == template
    assert not title_of(psutil.Process(worker.pid)).startswith(prefix)
    gate.open()
    waiter.until(lambda: title_of(sole) == f"{prefix}idle", "the title of an idle process")


@pytest.mark.fork_only
def test_a_long_title_is_cut_and_overwrites_nothing_that_the_process_started_with(
    scheduler, start_worker
):
    def read(name):
        with open(f"/proc/self/{name}", "rb") as file:
            return file.read()

    def app(worker):
        variables = read("environ")
        worker.add_job("L" * 200, lambda _: [read("cmdline").hex(), read("environ") == variables])

    start_worker(app)

    title, has_variables = json.loads(scheduler.dispatch("L" * 200).wait_until_finished().result)
    assert (len(bytes.fromhex(title)), has_variables) == (256, True)
