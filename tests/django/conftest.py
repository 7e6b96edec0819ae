"""Each test runs a copy of `project/` in processes of its own, since Django is set up only once."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.workers import PROJECT, worker_environment

DJANGO6 = Path(os.environ.get("TEST_DJANGO6_PYTHON", PROJECT / ".cache/django6/bin/python"))


@dataclass
class Project:
    directory: Path
    python: str | Path = sys.executable
    tasks_api: str = "django_tasks"
    settings: dict = field(default_factory=dict)

    def use_django6(self, tasks_api="django.tasks"):
        if not DJANGO6.exists():
            pytest.skip("There is no environment with Django 6. `make test` builds one.")
        self.python, self.tasks_api = DJANGO6, tasks_api

    @property
    def variables(self):
        return {"TASKS_API": self.tasks_api, "CHANGED_SETTINGS": json.dumps(self.settings)}

    def run(self, *arguments, **variables):
        """Return the exit code and the output of `python ARGUMENTS`."""
        inherited = {k: v for k, v in worker_environment().items() if not k.startswith("PYTEST_")}
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.directory,
            env=inherited | self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )
        return done.returncode, done.stdout

    def run_suites(self, *names, only=""):
        paths = [f"suites/{name}.py" for name in names]
        code, output = self.run("-m", "pytest", "-q", "--tb=short", "-k", only, *paths)
        assert code == 0, output


@pytest.fixture
def project(tmp_path):
    return Project(shutil.copytree(Path(__file__).with_name("project"), tmp_path / "project"))
