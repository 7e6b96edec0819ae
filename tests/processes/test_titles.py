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
    assert isolation == "spawn" or title_of(sole.parent()) == f"{prefix}template"
    assert not title_of(psutil.Process(worker.pid)).startswith(prefix)
    gate.open()
    waiter.until(lambda: title_of(sole) == f"{prefix}idle", "the title of an idle process")


@pytest.mark.parametrize(("transport", "isolation"), [("rabbitmq", "fork")])
def test_a_title_longer_than_the_command_leaves_a_job_its_variables(
    scheduler, start_script, tmp_path
):
    (script := tmp_path / "a.py").write_text(
        """if True:
        import os, subprocess
        from milvaion_worker import Worker, WorkerOptions

        def variables(ctx):
            inherited = subprocess.check_output(["env", "-0"], text=True).split("\\0")[:-1]
            expected = {f"{name}={value}" for name, value in os.environ.items()}
            with open("/proc/self/cmdline") as title:
                return [title.read().rstrip("\\0"), set(inherited) == expected]

        worker = Worker(WorkerOptions.from_env())
        worker.add_job("L" * 100, variables)
        worker.run()
        """
    )
    start_script(script)

    occurrence = scheduler.dispatch("L" * 100).wait_until_finished()

    title, has_all_variables = json.loads(occurrence.result)
    assert title.endswith(f"{'L' * 100} {occurrence.id}")
    assert has_all_variables
