"""What is particular to spawned jobs. The other tests here hold them to all that forks promise."""

import atexit
import json
import os
import sys
import threading
import time

import pytest

from tests.processes.stubborn import announce, processes_of, remaining
from tests.support import wine
from tests.support.jobs import hang, succeed
from tests.support.messages import Status

spawned = pytest.mark.parametrize("isolation", ["spawn"])


def warmed_app(worker, **options):
    warmed_in = []
    worker.warm_up(lambda: (warmed_in.append(os.getpid()), print(f"<warmed {os.getpid()}>")))
    worker.add_job("SpawnedJob", lambda ctx: [os.getpid(), *warmed_in], **options)
    return warmed_in


def result_of(scheduler, name):
    return json.loads(scheduler.dispatch(name).wait_until_finished().result)


@spawned
def test_each_process_runs_the_warm_ups_and_the_worker_does_not(scheduler, start_worker):
    def app(worker):
        warmed_app(worker)
        atexit.register(lambda: print(f"<exits {os.getpid()}, {__import__('__main__').__name__}>"))

    worker = start_worker(app)

    pids, warmed = zip(*(result_of(scheduler, "SpawnedJob") for _ in range(3)), strict=True)
    worker.stop()

    assert pids == warmed
    assert len(set(pids)) == 3
    assert [worker.output.count(f"<exits {pid}, run_app>") for pid in pids] == [1] * 3
    own_pid = worker.output.partition(", __main__>")[0].rpartition("<exits ")[2]
    assert own_pid.isdigit()
    assert f"<warmed {own_pid}>" not in worker.output


@pytest.mark.parametrize("isolation", ["fork", "thread"])
def test_one_job_can_be_spawned_and_killed_while_the_others_are_not(scheduler, start_worker):
    def app(worker):
        warmed_in = warmed_app(worker, isolation="spawn")
        worker.add_job("UsualJob", lambda ctx: warmed_in)
        worker.add_job("HangJob", hang, isolation="spawn", memory_limit_mb=500)

    worker = start_worker(app)
    hanging = scheduler.dispatch("HangJob")

    [usual_warmed_in] = result_of(scheduler, "UsualJob")
    pid, warmed_in = result_of(scheduler, "SpawnedJob")
    hanging.wait_for_log("started")
    hanging.cancel()

    assert wine.find_process(usual_warmed_in).pid == worker.pid
    assert pid == warmed_in != usual_warmed_in
    assert hanging.wait_until_finished().status is Status.CANCELLED
    worker.stop()
    assert worker.family() == []


@spawned
def test_an_import_delays_no_job_of_an_idle_worker_and_counts_toward_no_timeout(
    scheduler, start_worker, gate, tmp_path, waiter
):
    is_slow, started = tmp_path / "is-slow", tmp_path / "started"
    started.mkdir()

    def app(worker):
        @worker.warm_up
        def load_model():
            must_wait = is_slow.exists()
            (started / str(os.getpid())).touch()
            if must_wait:
                gate.wait()

        worker.add_job("MailJob", succeed, max_retries=0)
        worker.add_job("HangJob", hang)

    start_worker(app)
    waiter.until(lambda: len(os.listdir(started)) == 2, "both spare processes")
    is_slow.touch()

    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    clock = scheduler.dispatch("HangJob", executionTimeoutSeconds=3)
    clock.wait_for_log("started")
    waiting = scheduler.dispatch("MailJob", executionTimeoutSeconds=2)
    cancelled = scheduler.dispatch("MailJob")
    assert clock.wait_until_finished().status is Status.TIMED_OUT
    cancelled.cancel()
    assert cancelled.wait_until_finished().status is Status.CANCELLED
    assert waiting.statuses == []
    gate.open()

    assert waiting.wait_until_finished().result == "done"


@spawned
def test_a_process_that_does_not_exit_after_its_job_is_killed(scheduler, start_worker, waiter):
    def app(worker):
        @worker.job("UntidyJob")
        def untidy(ctx):
            threading.Thread(target=time.sleep, args=[600]).start()
            announce(ctx)

    start_worker(app, kill_grace=3)
    occurrence = scheduler.dispatch("UntidyJob")
    processes = processes_of(occurrence)

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    waiter.until(lambda: not remaining(processes), "the process to be killed")


@spawned
def test_a_stop_signal_ends_a_worker_whose_first_import_hangs(start_worker):
    def app(worker):
        worker.warm_up(lambda: (print("<importing>", flush=True), time.sleep(600)))
        worker.add_job("MailJob", succeed)

    worker = start_worker(app, wait=False)
    worker.wait_for_output("<importing>")

    worker.stop()

    assert "is ready" not in worker.output
    assert worker.family() == []


@spawned
def test_changed_code_is_named_and_broken_code_fails_no_job(scheduler, start_worker, tmp_path):
    prices, model = tmp_path / "prices.py", tmp_path / "model.py"
    prices.write_text("TEA = 4")
    model.write_text("VERSION = 1")

    def app(worker):
        sys.path.append(str(tmp_path))
        import prices

        worker.warm_up(lambda: __import__("model"))  # Which the worker itself never imports.
        worker.add_job("PriceJob", lambda ctx: prices.TEA, max_retries=0)

    def run_past_the_spare():
        return [scheduler.dispatch("PriceJob").wait_until_finished() for _ in range(2)][-1]

    worker = start_worker(app, max_parallel_jobs=1)

    prices.write_text("TEA = 4")
    assert run_past_the_spare().log_messages == []
    assert "has changed" not in worker.output

    model.write_text("VERSION = 22")
    [warning] = run_past_the_spare().log_messages
    assert "The code on disk has changed since the worker started" in warning
    assert "model.py. Spawned jobs now run the new code" in warning
    assert worker.output.count(warning) == 1

    prices.write_text("TEA = = 5")
    occurrences = [scheduler.dispatch("PriceJob") for _ in range(2)]
    worker.wait_for_output("No job can start: a new process could not import the app")
    assert "SyntaxError" in worker.output
    assert "model.py and 1 other file(s)" in worker.output
    prices.write_text("TEA = 55")
    assert [each.wait_until_finished().result for each in occurrences][-1] == "55"


@pytest.mark.fork_only
def test_code_that_changes_during_the_workers_warm_ups_is_named(start_worker, tmp_path):
    (prices := tmp_path / "prices.py").write_text("TEA = 4")

    def app(worker):
        sys.path.append(str(tmp_path))
        __import__("prices")
        worker.warm_up(lambda: prices.write_text("TEA = 55"))
        worker.add_job("ForkedJob", succeed)
        worker.add_job("SpawnedJob", succeed, isolation="spawn", max_parallel_jobs=1)

    assert "The code on disk has changed" in start_worker(app).output


@pytest.mark.parametrize("isolation", ["spawn", "thread"])
def test_windows_recommends_spawn_once_and_linux_does_not(scheduler, start_worker, isolation):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed))
    scheduler.dispatch("MailJob").wait_until_finished()
    worker.stop()

    is_advised = bool(wine.DIRECTORY) and isolation == "thread"
    assert worker.output.count("We recommend isolation='spawn'") == is_advised


@pytest.mark.fork_only
def test_macos_recommends_spawn_once(start_worker):
    def app(worker):
        from types import SimpleNamespace

        from milvaion_worker.runtime import launch

        launch.sys = SimpleNamespace(platform="darwin")
        worker.add_job("MailJob", succeed)

    assert start_worker(app).output.count("in a forked process. We recommend") == 1
