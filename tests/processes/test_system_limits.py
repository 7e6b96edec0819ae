"""A limit on processes or open files neither ends the worker nor fails a job."""

import asyncio
import contextlib
import os
import secrets
import select
import signal
import subprocess
import sys

import psutil
import pytest

from milvaion_worker.events import JobFailed
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status

pytestmark = pytest.mark.posix_only


@pytest.fixture
def as_own_user():
    """A launcher under which RLIMIT_NPROC counts only the worker's processes. Root has no limit."""
    if os.geteuid():
        launcher = ["unshare", "--user", "--map-current-user"]
    else:
        may_use_all_files = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        launcher = ["setpriv", f"--reuid={10_000 + secrets.randbelow(50_000)}", *may_use_all_files]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip(f"{launcher[0]} is forbidden here")
    return launcher


@pytest.fixture
def lowered(as_own_user):
    """Lowers a soft limit of a process that `as_own_user` launched, for a `with` block."""

    @contextlib.contextmanager
    def lower(pid, limit, value):
        prlimit = [*as_own_user, "prlimit", f"--pid={pid}"]
        show = [*prlimit, f"--{limit}", "--output=SOFT", "--noheadings"]
        before = subprocess.check_output(show, text=True).strip()
        subprocess.check_call([*prlimit, f"--{limit}={value}:"])
        try:
            yield
        finally:
            subprocess.check_call([*prlimit, f"--{limit}={before}:"])

    return lower


def template_of(worker):
    return psutil.Process(worker.pid).children()[0]


def test_a_job_that_uses_up_all_processes_leaves_listeners_and_probes_working(
    scheduler, start_worker, as_own_user, lowered, gate, port, get
):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.on(JobFailed)(lambda event: print(f"<heard {event.job_name}>", flush=True))

        @worker.job("ShortJob", max_retries=0)
        def fail_later(ctx):
            gate.wait()
            raise ValueError

        @worker.job("GreedyJob")
        def fork_many(ctx):
            try:
                for _ in range(200):
                    if not os.fork():
                        break
            except BlockingIOError:
                ctx.log("used up")
            signal.pause()

    worker = start_worker(app, launcher=[*as_own_user, "prlimit", "--nproc=60"], health_port=port)
    short = scheduler.dispatch("ShortJob")
    short.wait_until_running()
    greedy = scheduler.dispatch("GreedyJob")
    greedy.wait_for_log("used up")

    with lowered(worker.pid, "nproc", 1):  # Also as other processes end.
        assert get("/livez").status_code == 200
        gate.open()
        worker.wait_for_output("<heard ShortJob>")
        greedy.cancel()
        assert greedy.wait_until_finished().status is Status.CANCELLED
        assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    worker.stop()


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("isolation", "limit", "cause"),
    [
        ("fork", "nproc", "cannot fork, because a limit on processes"),
        ("fork", "nofile", "cannot fork, because the limit on open files"),
        ("spawn", "nproc", "cannot start a process, because a limit on processes"),
        ("thread", "nproc", "thread, because can't start new thread"),
        ("thread", "nofile", "thread, because the limit on open files"),
    ],
    ids=["forks", "descriptors", "spawns", "threads", "event loops"],
)
def test_jobs_wait_for_free_while_the_system_lets_none_start(
    scheduler, start_worker, as_own_user, lowered, isolation, limit, cause
):
    async def mail(ctx):
        return "done"

    def app(worker):
        worker.add_job("MailJob", mail, max_retries=0)

    worker = start_worker(app, launcher=as_own_user, isolation=isolation, heartbeat_interval=0.1)
    scheduler.dispatch("MailJob").wait_until_finished()
    is_the_templates = limit == "nproc" and isolation != "thread"

    with lowered(template_of(worker).pid if is_the_templates else worker.pid, limit, 3):
        *occurrences, cancelled = [scheduler.dispatch("MailJob") for _ in range(8)]
        worker.wait_for_output(cause)
        scheduler.wait_for_heartbeat()
        cancelled.cancel()
        assert cancelled.wait_until_finished().status is Status.CANCELLED
        assert occurrences[-1].statuses == []

    assert [each.wait_until_finished().result for each in occurrences] == ["done"] * 7
    assert [len(each.starts) for each in occurrences] == [1] * 7
    worker.wait_for_output("Jobs can start again")
    worker.stop()


@pytest.mark.parametrize("transport", ["rabbitmq", "kafka"])
@pytest.mark.fork_only
def test_an_instance_that_cannot_fork_is_unready_and_leaves_its_jobs_to_another(
    scheduler, start_worker, as_own_user, lowered, waiter, port, get
):
    def app(worker):
        worker.add_job("MailJob", succeed, max_retries=0)

    troubled = start_worker(app, launcher=as_own_user, health_port=port)
    template = template_of(troubled)
    scheduler.dispatch("MailJob").wait_until_finished()

    with lowered(template.pid, "nproc", 1):
        occurrences = [scheduler.dispatch("MailJob") for _ in range(12)]
        troubled.wait_for_output("No job can start")
        assert get("/livez").status_code == 200
        assert (get("/readyz").status_code, "cannot fork" in get("/readyz").text) == (503, True)
        healthy = start_worker(app)
        assert [each.wait_until_finished().result for each in occurrences] == ["done"] * 12
        assert [len(each.starts) for each in occurrences] == [1] * 12
        healthy.stop()

    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    waiter.until(lambda: get("/readyz").status_code == 200, "the worker to be ready again")


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["rabbitmq"])
@pytest.mark.parametrize("jobs_per_process", [1, 100])
def test_a_worker_with_room_for_one_process_runs_every_job(
    scheduler, start_worker, as_own_user, lowered, waiter, gate, jobs_per_process
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", succeed, max_retries=0)

    worker = start_worker(app, launcher=as_own_user, jobs_per_process=jobs_per_process)
    template = template_of(worker)
    waiter.until(lambda: len(template.children()) == 2, "both spare processes")
    own_tasks = psutil.Process(worker.pid).num_threads() + template.num_threads()

    with lowered(template.pid, "nproc", own_tasks + 1):
        for _ in range(2):
            scheduler.dispatch("ExportJob")
        worker.wait_for_output("No job can start")
        gate.open()
        worker.wait_for_output("Jobs can start again")
        for name in ("MailJob", "ExportJob") * 3:
            assert scheduler.dispatch(name).wait_until_finished().status is Status.COMPLETED


def test_a_job_whose_process_is_killed_before_it_reads_the_request_gets_another(
    scheduler, start_worker, tmp_path
):
    def app(worker):
        from milvaion_worker.execution.posix.job_process import PosixJobProcess

        def die_once_with_the_request_unread(process, **how):
            with contextlib.suppress(FileNotFoundError):
                select.select([process._connection], [], [])
                (tmp_path / "doomed").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            PosixJobProcess.receive = receive
            return receive(process, **how)

        receive = PosixJobProcess.receive
        PosixJobProcess.receive = die_once_with_the_request_unread
        worker.add_job("MailJob", succeed, max_retries=0)

    (tmp_path / "doomed").touch()
    start_worker(app)

    occurrence = scheduler.dispatch("MailJob").wait_until_finished()

    assert occurrence.result == "done"
    assert not (tmp_path / "doomed").exists()


@pytest.mark.fork_only
def test_a_worker_whose_new_processes_hang_in_a_hook_is_unready(scheduler, start_worker, port, get):
    def app(worker):
        own_pid = os.getpid()  # The template is its child, and must get through the hook.
        os.register_at_fork(after_in_child=lambda: os.getppid() == own_pid or signal.pause())
        worker.add_job("MailJob", succeed)

    worker = start_worker(app, health_port=port)

    worker.wait_for_output("No job can start: a new process is blocked in a hook")
    assert (get("/livez").status_code, get("/readyz").status_code) == (200, 503)


@pytest.mark.fork_only
def test_a_process_that_dies_before_it_can_take_a_job_is_no_jobs_failure(
    scheduler, start_worker, tmp_path
):
    is_broken = tmp_path / "broken"

    def app(worker):
        os.register_at_fork(after_in_child=lambda: is_broken.exists() and os._exit(9))
        worker.add_job("MailJob", succeed, max_retries=0)

    worker = start_worker(app)
    scheduler.dispatch("MailJob").wait_until_finished()
    is_broken.touch()

    occurrences = [scheduler.dispatch("MailJob") for _ in range(4)]
    worker.wait_for_output("a new process exited with code 9 before it could take a job")
    is_broken.unlink()

    assert [each.wait_until_finished().result for each in occurrences] == ["done"] * 4


@pytest.mark.parametrize(("isolation", "slots"), [("fork", 4), ("thread", 3)])
def test_a_worker_uses_only_the_slots_for_which_it_has_descriptors(
    scheduler, start_worker, gate, isolation, slots
):
    async def export(ctx):
        return wait_at(gate)(ctx)

    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", export, max_retries=0),
        launcher=["prlimit", "--nofile=64"],
        max_parallel_jobs=40,
        isolation=isolation,
        heartbeat_interval=0.25,  # The slots fill before the wait for a heartbeat begins.
    )

    occurrences = [scheduler.dispatch("ExportJob") for _ in range(40)]
    scheduler.wait_for_heartbeat(lambda beat: beat["currentJobs"] == slots)
    gate.open()

    assert [each.wait_until_finished().result for each in occurrences] == ["done"] * 40
    assert f"The limit on open files is 64, which leaves room for {slots} of 40" in worker.output
    assert {each["maxParallelJobs"] for each in scheduler.registrations} == {slots}


def test_a_worker_with_descriptors_for_no_slot_does_not_start(start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", succeed),
        launcher=["prlimit", "--nofile=32"],
        wait=False,
    )

    assert worker.wait_for_exit() == 1
    assert "The limit on open files is 32, which leaves room for 0 of 4" in worker.output


def test_jobs_that_use_up_the_descriptors_of_a_threaded_worker_do_not_end_it(
    scheduler, start_worker, port, get
):
    def app(worker):
        hoard = []

        @worker.job("HoardJob", max_retries=0)
        async def open_many(ctx):
            with contextlib.suppress(OSError):
                while True:
                    hoard.append(os.dup(0))
            ctx.log("used up")
            try:
                await asyncio.Event().wait()
            finally:
                while hoard:
                    os.close(hoard.pop())

        worker.add_job("MailJob", succeed)

    worker = start_worker(
        app,
        launcher=["prlimit", "--nofile=1024"],
        isolation="thread",
        heartbeat_interval=0.05,
        stop_above_memory_mb=10_000,
        health_port=port,
    )
    hoarder = scheduler.dispatch("HoardJob")
    hoarder.wait_for_log("used up")
    beats = len(scheduler.heartbeats)
    scheduler.wait_until(lambda: len(scheduler.heartbeats) > beats + 30, "many usage samples")
    assert [get("/livez").status_code for _ in range(3)] == [200] * 3

    hoarder.cancel()

    assert hoarder.wait_until_finished().status is Status.CANCELLED
    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    worker.stop()
    assert "Traceback" not in worker.output


@pytest.mark.parametrize("transport", ["rabbitmq"])
@pytest.mark.parametrize(("descriptors", "room"), [(64, "4 of 40"), (32, "0 of 40")])
def test_check_fails_when_the_slots_need_more_descriptors(scheduler, tmp_path, descriptors, room):
    (app := tmp_path / "app.py").write_text(
        "from milvaion_worker import *\n"
        "worker = Worker(WorkerOptions.from_env(max_parallel_jobs=40))\n"
        "worker.add_job('MailJob', lambda ctx: None)\n"
    )
    check = [sys.executable, "-m", "milvaion_worker", "check", app]

    done = subprocess.run(
        ["prlimit", f"--nofile={descriptors}", *check],
        env=os.environ | scheduler.worker_variables(),
        capture_output=True,
        text=True,
    )

    (failure,) = [line for line in done.stdout.splitlines() if line.startswith("fail")]
    assert f"The limit on open files is {descriptors}, which leaves room for {room}" in failure
    assert done.returncode == 1
