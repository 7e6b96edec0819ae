"""No zombies gather, whoever inherits the orphans."""

import os
import subprocess
import sys
import time
import warnings

import psutil
import pytest

from milvaion_worker.events import JobFinished
from tests.processes.stubborn import remaining

pytestmark = pytest.mark.posix_only

PID_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]

# The kernel hands a subreaper its descendants' orphans just as it does PID 1.
SUBREAPER = [
    sys.executable,
    "-c",
    "import ctypes, os, sys\n"
    "ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)\n"
    "os.execvp(sys.argv[1], sys.argv[1:])",
]

# As a container's entry point or exec probe would: one orphan soon dead, and one that lives on.
LEAVE_ORPHANS = ["sh", "-c", '(true &); (sleep 600 &); exec "$@"', "sh"]


@pytest.fixture
def as_pid_1():
    if subprocess.run([*PID_1, "true"], capture_output=True).returncode == 0:
        return PID_1
    warnings.warn("PID namespaces are forbidden here: testing as a subreaper.", stacklevel=1)
    return SUBREAPER


def untidy_app(worker):
    @worker.job("UntidyJob")
    def untidy(ctx):
        subprocess.run("true & sleep 601 &", shell=True)
        subprocess.Popen(["true"])
        subprocess.Popen(["true"], start_new_session=True)


def run_untidy_jobs_and_expect_no_trace(scheduler, worker, waiter):
    for occurrence in [scheduler.dispatch("UntidyJob") for _ in range(10)]:
        assert "completed successfully" in occurrence.wait_until_finished().result

    def is_tidy():
        try:
            return not any(
                process.status() == psutil.STATUS_ZOMBIE or process.name() == "sleep"
                for process in psutil.Process(worker.pid).children(recursive=True)
            )
        except psutil.NoSuchProcess:
            return False

    waiter.until(is_tidy, "every orphan to be ended and reaped")


def test_what_finished_jobs_leave_behind_is_ended_and_reaped(scheduler, start_worker, waiter):
    run_untidy_jobs_and_expect_no_trace(scheduler, start_worker(untidy_app), waiter)


@pytest.mark.parametrize("isolation", ["fork", "thread"])
def test_pid_1_leaves_the_apps_subprocesses_their_exit_codes(
    scheduler, start_worker, as_pid_1, isolation
):
    def app(worker):
        started = []
        worker.warm_up(lambda: started.append(subprocess.Popen("exit 4", shell=True)))
        worker.add_job("MailJob", lambda ctx: None)

        @worker.on(JobFinished)
        def run_a_command(_event):
            command = subprocess.Popen("exit 3", shell=True)
            os.waitid(os.P_PID, command.pid, os.WEXITED | os.WNOWAIT)
            # Once a later orphan is reaped, the worker has had its chance at both zombies.
            orphan = int(subprocess.check_output("true & echo $!", shell=True))
            while psutil.pid_exists(orphan):
                time.sleep(0.01)
            print(f"<exit codes {command.wait()} {started[0].wait()}>", flush=True)

    worker = start_worker(app, launcher=as_pid_1, isolation=isolation)

    scheduler.dispatch("MailJob")

    worker.wait_for_output("<exit codes 3 4>")


@pytest.mark.parametrize("role", ["PID 1", "subreaper"])
def test_a_worker_that_inherits_orphans_reaps_them(request, scheduler, start_worker, waiter, role):
    launcher = request.getfixturevalue("as_pid_1") if role == "PID 1" else SUBREAPER
    worker = start_worker(untidy_app, launcher=[*launcher, *LEAVE_ORPHANS])
    [orphan] = [process for process in worker.family() if process.name() == "sleep"]
    main = orphan.parent()
    assert main in worker.family()
    waiter.until(lambda: len(main.children()) == 2, "only the template and one orphan to be left")

    orphan.kill()

    waiter.until(lambda: not remaining([orphan]), "the worker to reap the orphan")
    run_untidy_jobs_and_expect_no_trace(scheduler, worker, waiter)
    main.terminate()
    assert worker.wait_for_exit() == 0
