"""Locks and pipes from before the fork neither mix up the results of jobs nor hang them."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("transport", ["memory"])


def test_each_job_has_its_own_queues_in_the_apps_process_pool(scheduler, start_worker, gate):
    def app(worker):
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

        @worker.job("RenderJob", max_retries=0, execution_timeout=30)
        def render(ctx, number):
            first = pool.submit(abs, -number).result()
            ctx.log("started")
            gate.wait()
            return [first, *pool.map(abs, [-number] * 20)]

    worker = start_worker(app)
    occurrences = {number: scheduler.dispatch("RenderJob", number) for number in (1, 2, 3)}
    for occurrence in occurrences.values():
        occurrence.wait_for_log("started")
    gate.open()

    for number, occurrence in occurrences.items():
        assert occurrence.wait_until_finished().result == str([number] * 21).replace(" ", "")
    assert "WARNING" not in worker.output


def test_a_job_that_dies_while_it_draws_a_progress_bar_holds_up_no_other(scheduler, start_worker):
    def app(worker):
        from tqdm import tqdm

        worker.warm_up(lambda: sum(tqdm(range(3))))
        worker.add_job("SumJob", lambda ctx: sum(tqdm(range(3))))

        @worker.job("CrashJob", max_retries=0)
        def crash(ctx):
            with tqdm.get_lock():
                os.kill(os.getpid(), signal.SIGKILL)

    start_worker(app)

    assert scheduler.dispatch("CrashJob").wait_until_finished().status is Status.FAILED
    assert scheduler.dispatch("SumJob").wait_until_finished().result == "3"


@pytest.mark.parametrize("side_by_side", [1, 2])
def test_a_subprocess_that_answers_serves_only_jobs_that_run_alone(
    scheduler, start_worker, side_by_side
):
    def app(worker):
        echo = "import sys\nfor line in sys.stdin: print(line, end='')"
        pipes = {"stdin": subprocess.PIPE, "bufsize": 0}
        tool = subprocess.Popen([sys.executable, "-uc", echo], stdout=subprocess.PIPE, **pipes)
        sink = subprocess.Popen([sys.executable, "-uc", echo], **pipes)

        @worker.job("AskJob", max_retries=0, max_parallel_jobs=side_by_side)
        def ask(ctx):
            sink.stdin.write(b"<only read>\n")
            tool.stdin.write(b"ping\n")
            return tool.stdout.readline().decode()

    worker = start_worker(app)

    occurrence = scheduler.dispatch("AskJob").wait_until_finished()

    worker.wait_for_output("<only read>")
    if side_by_side == 1:
        assert occurrence.result == "ping\n"
    else:
        assert "This job used a connection to the subprocess" in occurrence.error
