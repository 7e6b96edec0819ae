import subprocess
import sys
import time

import pytest

from tests.support.waiting import DEADLINE
from tests.support.workers import worker_environment

pytestmark = pytest.mark.parametrize("transport", ["memory"])


def app_with(patch, **arguments):
    def app(worker):
        import gevent
        from gevent import monkey

        getattr(monkey, patch)(**arguments)

        @worker.job("FetchJob")
        def fetch(ctx):
            return len(gevent.joinall([gevent.spawn(time.sleep, 0) for _ in range(2)]))

    return app


@pytest.mark.parametrize(
    ("isolation", "app", "cause"),
    [
        ("fork", app_with("patch_all"), "gevent has patched the socket module"),
        ("thread", app_with("patch_all", thread=False), "library, but not threading"),
    ],
    ids=["all", "part"],
)
def test_patches_with_which_no_job_could_run_are_refused(start_worker, isolation, app, cause):
    worker = start_worker(app, wait=False, isolation=isolation)

    assert worker.wait_for_exit() == 1
    assert cause in worker.output
    assert 'isolation="thread"' in worker.output


@pytest.mark.parametrize(
    ("isolation", "app"),
    [("thread", app_with("patch_all")), ("fork", app_with("patch_select"))],
    ids=["all in threads", "harmless part"],
)
def test_what_works_is_neither_refused_nor_warned_of(scheduler, start_worker, isolation, app):
    worker = start_worker(app, isolation=isolation)

    assert scheduler.dispatch("FetchJob").wait_until_finished().result == "2"
    assert "gevent has" not in worker.output


def test_try_refuses_without_a_traceback(tmp_path, transport):
    (tmp_path / "app.py").write_text(
        "from gevent import monkey; monkey.patch_all()\n"
        "from milvaion_worker import *\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "worker.add_job('FetchJob', lambda ctx: None)\n"
    )
    command = [sys.executable, "-m", "milvaion_worker", "try", tmp_path / "app.py", "FetchJob"]

    done = subprocess.run(
        command, env=worker_environment(), capture_output=True, text=True, timeout=DEADLINE
    )

    assert done.returncode == 2
    assert "Error: gevent has patched" in done.stderr
    assert "Traceback" not in done.stderr
