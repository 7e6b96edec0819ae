"""Follows the Dockerfile with no Docker: a temporary directory stands for the image's root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.messages import Status
from tests.support.network import HOST, free_port
from tests.support.workers import PROJECT

_ABSOLUTE_PATH = re.compile(r'(?<![^ "=])/')
_USERS_VARIABLES = dict(os.environ)
"""Read before the fixtures replace the certificate authorities, which pip needs."""


class Image:
    """Its stages share one root, since a virtual environment cannot be moved."""

    def __init__(self, root, **build_arguments):
        self.variables = {}
        self.settings = {}
        self._root = root
        self._build_arguments = build_arguments
        text = (PROJECT / "Dockerfile").read_text().replace("\\\n", "")
        for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
            self._follow(instruction, _ABSOLUTE_PATH.sub(f"{root}/", rest))

    def _follow(self, instruction, rest):
        match instruction:
            case "FROM":
                self.variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
            case "ARG":
                name = rest.partition("=")[0]
                self.variables[name] = self._build_arguments[name]
            case "ENV":
                pairs = shlex.split(rest.replace("$PATH", os.defpath))
                self.variables |= dict(pair.split("=", 1) for pair in pairs)
            case "WORKDIR":
                self.directory = Path(rest)
                assert self.directory.is_relative_to(self._root)
                self.directory.mkdir()
            case "COPY" if not rest.startswith("--from"):
                *sources, target = rest.split()
                for source in sources:
                    assert f"!{source}" in (PROJECT / ".dockerignore").read_text().split()
                    copy = shutil.copytree if (PROJECT / source).is_dir() else shutil.copy
                    copy(PROJECT / source, self.directory / target)
            case "RUN":
                # Compiling every package would take longer than all the rest.
                env = _USERS_VARIABLES | self.variables | {"PIP_NO_COMPILE": "0"}
                subprocess.run(rest, shell=True, check=True, cwd=self.directory, env=env)
            case "HEALTHCHECK" | "ENTRYPOINT" | "CMD":
                self.settings[instruction] = json.loads(rest[rest.index("[") :])


@pytest.mark.slow
def test_what_it_installs_runs_a_job_and_passes_its_health_check(scheduler, start_script, tmp_path):
    image = Image(tmp_path, EXTRAS="metrics")
    shutil.rmtree(tmp_path / "src")
    port = free_port()
    env = image.variables | {
        "MILVAION_HEALTH_HOST": HOST,
        "MILVAION_HEALTH_PORT": str(port),
        "PYTHONPATH": "",
    }
    command = image.settings["ENTRYPOINT"] + image.settings["CMD"]
    enter = f"import os; os.chdir({str(image.directory)!r}); os.execvp({command[0]!r}, {command})"

    def health_check():
        return subprocess.run(image.settings["HEALTHCHECK"], env=env, check=False).returncode

    worker = start_script("-c", enter, env=env)

    assert scheduler.dispatch("SendEmailJob", {}).wait_until_finished().status is Status.COMPLETED
    assert health_check() == 0
    assert httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False).status_code == 200
    worker.stop()
    assert health_check() == 1
