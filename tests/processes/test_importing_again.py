"""However an app is laid out and started, a spawned process finds it, or the start is refused."""

import textwrap

import pytest

from tests.support import wine
from tests.support.workers import EXECUTE, PYTHON, STOP_SIGNAL, RunningWorker, worker_environment

IMPORTS = """\
import sys
from typing import Annotated
from milvaion_worker import *
from milvaion_worker.testing import *
"""
CREATE = "worker = Worker(WorkerOptions.from_env(isolation='spawn', max_parallel_jobs=1))\n"
ADD = "worker.add_job('PingJob', lambda ctx: 'pong')\n"
MAIN = "if __name__ == '__main__':\n"
RUN = "print('<' + run_job(worker, 'PingJob', isolated=True).result + '>')\n"

SHOP = {
    "shop/__init__.py": "",
    "shop/core.py": f"{IMPORTS}assert 'SHOP_IS_SET_UP' in vars(sys)\n{CREATE}",
    "shop/jobs.py": f"from . import core\ncore.{ADD}",
    "shop/main.py": (
        f"{IMPORTS}sys.SHOP_IS_SET_UP = True\nfrom . import jobs\nfrom .core import worker\n"
        f"{MAIN}    {RUN}"
    ),
}


@pytest.fixture
def start(sandbox, tmp_path, waiter):
    """`start(files, *arguments)` writes the files, and runs Python among them."""
    started = []

    def start(files, *arguments, python=PYTHON):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source), encoding="utf-8")
        env = worker_environment() | {"MILVAION_WORKER_ID": "shop"}
        process = sandbox.spawn([*python, *arguments], cwd=tmp_path, env=env, start=EXECUTE)
        started.append(process)
        waiter.witnesses.append(process.last_lines)
        return process

    yield start
    for process in started:
        process.destroy()


@pytest.fixture
def run(start, waiter):
    def run(*arguments, **options):
        process = start(*arguments, **options)
        waiter.until(lambda: process.exit_code is not None, "Python to exit")
        assert process.family() == []
        return process.exit_code, process.output

    return run


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (SHOP, ["-m", "shop.main"]),
        (
            {
                "orders.py": f"{IMPORTS}jobs, words = Jobs(), []\n"
                "jobs.warm_up(lambda: words.append('pong'))\n"
                "jobs.add_job('PingJob', lambda ctx: words[0])",
                "app.py": f"{IMPORTS}import orders\n{CREATE}worker.include(orders.jobs)\n"
                f"{MAIN} {RUN}",
            },
            ["app.py"],
        ),
        (
            {
                "lib/app.py": f"{IMPORTS}def create():\n {CREATE} {ADD} return worker\n"
                "worker = create()",
                "süper script.py": f"{IMPORTS}assert sys.argv[1:] == ['--fast']\n{MAIN}"
                f" sys.path.append('lib')\n from app import worker\n {RUN}",
            },
            ["süper script.py", "--fast"],
        ),
        (
            {
                "app.py": f"{IMPORTS}{CREATE}"
                f"worker.add_job('PingJob', lambda ctx: __debug__ or 'pong')\n{MAIN} {RUN}"
            },
            ["-O", "app.py"],
        ),
        (
            {
                "app.py": f"{IMPORTS}{CREATE}answer = ['ping']\n"
                "worker.add_job('PingJob', lambda ctx: answer[0])",
                "staging.py": f"{IMPORTS}import app\napp.answer[0] = 'pong'\n"
                f"{MAIN} {RUN.replace('worker', 'app.worker')}",
            },
            ["staging.py"],
        ),
        (
            {
                "data/answer": "po",
                "app.py": f"import os\nif __name__ == '__main__': os.environ['TOKEN'] = 'ng'\n"
                f"{IMPORTS}os.chdir('data')\ntoken = os.environ.pop('TOKEN')\n{CREATE}"
                f"worker.add_job('PingJob', lambda ctx: open('answer').read() + token)\n"
                f"{MAIN} {RUN}",
            },
            ["app.py"],
        ),
        pytest.param(
            {
                "app.py": f"{IMPORTS}from joblib import Parallel, delayed\n{CREATE}"
                "def pong(): return 'pong'\n"
                f"worker.add_job('PingJob', lambda ctx: Parallel(2)([delayed(pong)()])[0])\n"
                f"{MAIN} {RUN}"
            },
            ["app.py"],
            marks=pytest.mark.posix_only,  # Wine's Python has no joblib.
        ),
    ],
    ids=[
        "package",
        "include",
        "factory",
        "flags",
        "entry script",
        "chdir and environment",
        "joblib",
    ],
)
def test_a_spawned_process_finds_the_app(run, files, arguments):
    assert run(files, *arguments) == (0, "<pong>\n")


@pytest.mark.parametrize("app", ["shop.main", "app.py"])
def test_try_spawns(run, app):
    script = f"{IMPORTS}{CREATE}{ADD}{MAIN} raise SystemExit(9)"

    code, output = run(SHOP | {"app.py": script}, "-m", "milvaion_worker", "try", app, "PingJob")

    assert code == 0, output
    assert "pong" in output


def test_dev_spawns(start, waiter):
    source = f"{IMPORTS}{CREATE}{ADD}worker.schedule('PingJob', every='1s')"
    dev = start({"app.py": source}, "-m", "milvaion_worker", "dev", "app.py")

    RunningWorker(dev, None, waiter).wait_for_output("Completed")
    dev.send_signal(STOP_SIGNAL)

    waiter.until(lambda: dev.exit_code is not None, "dev to exit")
    assert (dev.exit_code, dev.family()) == (0, [])


@pytest.mark.parametrize(("transport", "isolation"), [("rabbitmq", "spawn")])
def test_run_spawns_and_its_flags_reach_the_job(scheduler, start_script, tmp_path, isolation):
    (app := tmp_path / "app.py").write_text(
        f"{IMPORTS}import logging, os\n"
        "worker = Worker(WorkerOptions.from_env(job_log_level='ERROR'))\n"
        "imported_in = os.getpid()\n"
        "@worker.job('PingJob')\n"
        "def ping(ctx):\n"
        "    logging.getLogger('app').info('logged')\n"
        "    return imported_in == os.getpid()\n"
    )
    flags = ["--isolation", isolation, "--job-log-level", "INFO"]
    worker = start_script("-m", "milvaion_worker", "run", app, *flags)

    occurrence = scheduler.dispatch("PingJob").wait_until_finished()
    worker.stop()

    assert (occurrence.result, occurrence.log_messages) == ("true", ["logged"])
    assert worker.output.count(f"INFO    app: PingJob {occurrence.id}: logged") == 1


@pytest.mark.one_case
@pytest.mark.parametrize("import_mode", ["prepend", "importlib"])
@pytest.mark.posix_only  # Wine's Python has no pytest.
def test_a_local_scheduler_spawns_with_overrides_and_lets_jobs_dispatch(run, import_mode):
    app = f"""{IMPORTS}{CREATE}
import os
scheduler = LocalScheduler(worker)
def price(): return 4

@worker.job("PriceJob")
def price_it(ctx, cents: Annotated[int, Depends(price)]):
    with scheduler:
        return [cents, scheduler.dispatch("PidJob").id]

worker.add_job("PidJob", lambda ctx: os.getpid(), isolation="spawn")
"""
    suite = f"""{IMPORTS}import os, pytest
from app import price, worker
def discounted(): return 3

def test_it():
    with LocalScheduler(worker, {{price: discounted}}) as scheduler:
        cents, follow_up = scheduler.dispatch("PriceJob").wait(30).result
        assert cents == 3
        assert scheduler.get_run(follow_up).wait(30).result not in (None, os.getpid())
    with LocalScheduler(worker, isolated=False) as scheduler:
        assert scheduler.dispatch("PidJob").wait(30).result == os.getpid()
    with pytest.raises(ConfigurationError, match="override of price. Define both as functions"):
        run_job(worker, "PriceJob", overrides={{price: lambda: 3}}, isolated=True)
"""
    files = {"app.py": app, "checks/test_shop.py": suite}

    code, output = run(files, "-m", "pytest", "-Werror", f"--import-mode={import_mode}", "checks")

    assert code == 0, output


def test_a_local_schedulers_spawned_job_can_dispatch(run):
    source = (
        f"{IMPORTS}{CREATE}{ADD}client = LocalScheduler(worker)\n"
        "worker.add_job('FirstJob', lambda ctx: client.dispatch('PingJob').id)\n"
        f"{MAIN} with client:\n"
        "  print(client.get_run(client.dispatch('FirstJob').wait().result).wait().result)\n"
    )

    assert run({"app.py": source}, "app.py") == (0, "pong\n")


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (f"{CREATE}{ADD}worker.run()", "starts its worker when it is imported. Put that call"),
        (
            f"{MAIN} {CREATE} {ADD} worker.run()",
            "does not create the Worker 'worker' that is running",
        ),
        (
            f"{CREATE}{ADD}{MAIN} {CREATE} {ADD} worker.run()",
            "that is running. Create it at the top",
        ),
        (f"def main():\n {CREATE} {ADD} worker.run()\nmain()", "no module has this Worker. Create"),
        (f"{CREATE}{MAIN} {ADD} worker.run()", "does not register the job PingJob. Register it"),
        (
            f"{CREATE}{ADD}def audit(ctx): yield\n{MAIN} worker.around_job(audit)\n worker.run()",
            "does not register the hook audit. Register it",
        ),
        (
            f"{CREATE}{ADD}worker.warm_up(lambda: worker.add_job('LateJob', lambda ctx: 1))\n"
            f"{MAIN} worker.run()",
            "A warm-up registers the job LateJob",
        ),
        (
            f"{CREATE}{ADD}open('app.pid', 'x')\n{MAIN} worker.run()",
            "may happen only once, such as opening a port, put that under",
        ),
        (
            f"{CREATE.replace('=1', '=2')}{ADD}worker.warm_up(lambda: open('lock', 'x'))\n"
            f"{MAIN} worker.run()",
            "FileExistsError",
        ),
        (
            f"{CREATE}{ADD}worker.warm_up(lambda: __import__('os')._exit(3))\n{MAIN} worker.run()",
            "No job can be spawned: a new process exited with code 3",
        ),
    ],
    ids=[
        "unguarded",
        "in main",
        "replaced",
        "local",
        "job",
        "hook",
        "late job",
        "once only",
        "warm-up once",
        "crash",
    ],
)
def test_an_app_that_cannot_be_imported_again_is_refused_before_it_connects(run, source, fix):
    # A worker that wrongly got as far as connecting would fail this, and reach no server.
    no_transport = (
        "import milvaion_worker.transports.rabbitmq as r\nr.RabbitMQTransport.serve = 0\n"
    )

    code, output = run({"app.py": IMPORTS + no_transport + source}, "app.py")

    assert code == 1
    assert fix in output


def test_try_refuses_an_app_that_cannot_be_imported_again(run):
    source = f"{IMPORTS}{CREATE}{ADD}open('app.pid', 'x').close()"

    code, output = run({"app.py": source}, "-m", "milvaion_worker", "try", "app.py", "PingJob")

    assert code == 2
    assert output.startswith("Error: With isolation='spawn', each job's process imports the app")
    assert "FileExistsError" in output


DJANGO_PROJECT = {
    "manage.py": f"""import os, sys
{MAIN}    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    from django.core.management import execute_from_command_line
    execute_from_command_line(sys.argv)
""",
    "shop.py": f"""{IMPORTS}from django.contrib.contenttypes.models import ContentType
from django.db import connection
from milvaion_worker.contrib.django import install
{CREATE}install(worker)
@worker.job("PingJob")
def ping(ctx):
    return [ContentType.objects.count(), connection.settings_dict["NAME"]]
""",
    "test_shop.py": f"""{IMPORTS}from django.test import TransactionTestCase
from shop import worker
class Shop(TransactionTestCase):
    def test_it(self):
        self.assertEqual(run_job(worker, "PingJob", isolated=True).result, [1, "test.db"])
""",
}


@pytest.mark.one_case
@pytest.mark.posix_only  # Wine's Python has no Django.
@pytest.mark.parametrize(("test_name", "said"), [("test.db", "OK"), (None, "worker's memory")])
def test_under_djangos_test_runner_a_job_never_uses_the_real_database(run, test_name, said):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}
    database["TEST"] = {"NAME": test_name}
    settings = f"DATABASES = {{'default': {database}}}\n"
    settings += "INSTALLED_APPS = ['django.contrib.contenttypes']"

    code, output = run(DJANGO_PROJECT | {"settings.py": settings}, "manage.py", "test")

    assert (code, said in output) == (0 if test_name else 1, True), output


@pytest.mark.windows_only
def test_a_virtual_environment_is_kept_although_its_launcher_is_avoided(run, tmp_path):
    flags = ["--without-pip", "--system-site-packages"]
    assert run({}, "-m", "venv", *flags, "env") == (0, "")
    files = {
        "env/Lib/site-packages/only_here.py": "",
        "app.py": f"{IMPORTS}import only_here\n{CREATE}"
        f"worker.add_job('PingJob', lambda ctx: sys.prefix[-3:])\n{MAIN} {RUN}",
    }

    python = [wine.python()[0], tmp_path / "env/Scripts/python.exe"]
    assert run(files, "app.py", python=python) == (0, "<env>\n")
