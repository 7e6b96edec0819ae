import json

import pytest

from tests.support import rest
from tests.support.rest.wiring import wire

APP = "milvaion_worker.contrib.django.worker"
SETTINGS = {"DJANGO_SETTINGS_MODULE": "shop.settings"}


def test_the_management_command_runs_spawned_jobs_and_the_tasks_of_its_queues(
    project, scheduler, start_script
):
    project.settings["MILVAION"] = {"isolation": "thread"}  # Variables give the id and the URLs.
    flags = ["--isolation=spawn", "--no-coordination", "--queues", "mail", "--jobs", "PingJob"]

    worker = start_script(
        project.directory / "manage.py", "milvaion_worker", *flags, env=project.variables
    )

    left = scheduler.dispatch("orders.tasks.echo")
    found = scheduler.dispatch("shop.urls.defined_beside_views").wait_until_finished()
    assert json.loads(found.result)["return_value"] == "found"
    assert scheduler.dispatch("PingJob").wait_until_finished().result == "pong"
    assert any("spawn template" in " ".join(process.cmdline()) for process in worker.family())
    worker.stop()
    assert left.statuses == []


WEB_PROCESS = """
from milvaion_worker.contrib.django import get_client
from orders import tasks

def finish(result_id):
    get_client().get_run(result_id).wait(30)
    return tasks.echo.get_backend().get_result(result_id)

follow_up = finish(finish(tasks.enqueue_another.enqueue().id).return_value)
failed = finish(tasks.fail.enqueue().id)
print("read", follow_up.return_value, failed.errors[0].exception_class_path)
"""


@pytest.mark.parametrize("version", [rest.LATE])
def test_a_web_process_and_a_worker_share_tasks_through_milvaion(
    project, api, scheduler, start_script
):
    wire(api, scheduler)
    project.settings["MILVAION"] = api.options | {"worker_id": scheduler.worker_id}
    start_script(project.directory / "manage.py", "milvaion_worker", env=project.variables)

    _, output = project.run("-c", f"import django; django.setup(){WEB_PROCESS}", **SETTINGS)

    assert "read [[1], {}] orders.tasks.OutOfStock" in output


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("flags", "settings", "said"),
    [
        (["--max-parallel-jobs=0"], {}, "--max-parallel-jobs cannot be '0'"),
        (["--queues=male"], {}, "No task is defined in the queue 'male'. Did you mean 'mail'?"),
        ([], {"MILVAION": {}}, 'Add "worker_id" to the setting MILVAION'),
    ],
)
def test_the_management_command_names_a_mistake(project, flags, settings, said):
    project.settings = settings

    code, output = project.run("manage.py", "milvaion_worker", *flags)

    assert code != 0
    assert said in output
    assert "Traceback" not in output


def test_the_command_line_reaches_the_projects_own_worker(project):
    project.settings["MILVAION"] = {"worker": "shop.own_worker.worker"}
    task = ["orders.tasks.echo", '{"kwargs": {"only": "from a spawned task"}}']

    code, output = project.run("-m", "milvaion_worker", "try", APP, *task, **SETTINGS)

    assert code == 0, output
    assert '"from a spawned task"' in output


def test_the_command_line_asks_for_the_settings(project):
    code, output = project.run("-m", "milvaion_worker", "jobs", APP)

    assert code != 0
    assert "Set DJANGO_SETTINGS_MODULE" in output


def test_only_the_task_backend_needs_a_tasks_api(project):
    program = """
import sys
sys.modules["django_tasks"] = sys.modules["django.tasks"] = None
from milvaion_worker.contrib.django import *
print("imported", install.__name__)
from milvaion_worker.contrib.django import TaskBackend
"""

    _, output = project.run("-c", program)

    assert "imported install" in output
    assert "ImportError: TaskBackend needs Django 6, or else `pip install django-tasks`" in output
