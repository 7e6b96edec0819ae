"""The project's own tests, under pytest-django."""

import pytest

SQLITE_FILE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "TEST": {"NAME": "t.db"}}


def test_with_the_backport(project):
    project.run_suites("databases", "project", "tasks")


def test_on_django_6(project):
    project.use_django6()

    project.run_suites("databases", "project", "tasks")


def test_a_project_on_django_6_that_lists_the_backport_keeps_it(project):
    project.use_django6("django_tasks")

    project.run_suites("tasks", only="api_that_the_project_uses or signals")


def test_on_a_file(project):
    project.settings["DATABASES"] = {"default": SQLITE_FILE}

    project.run_suites("databases")


@pytest.mark.slow
def test_on_postgresql(project, postgres):
    project.settings["DATABASES"] = {"default": postgres.django_database()}

    project.run_suites("databases")


@pytest.mark.slow
def test_with_spawned_jobs(project):
    project.settings["DATABASES"] = {"default": SQLITE_FILE}
    project.settings["MILVAION"] = {"worker_id": "shop", "isolation": "spawn"}

    project.run_suites("databases", "tasks")
