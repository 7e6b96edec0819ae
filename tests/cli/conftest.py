import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.waiting import DEADLINE

HEADER = """\
from milvaion_worker import *
worker = Worker(WorkerOptions.from_env())
"""


class Command:
    """The installed `milvaion-worker`, in a directory of its own."""

    def __init__(self, directory):
        self.directory = directory
        self.program = str(Path(sys.executable).with_name("milvaion-worker"))
        self.env = {
            k: v for k, v in os.environ.items() if not k.startswith(("MILVAION_", "NO_COLOR"))
        }

    def write(self, source, name="app.py", header=HEADER):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(header + textwrap.dedent(source))
        return path

    def __call__(self, *arguments, env=None, **options):
        return subprocess.run(
            [self.program, *arguments],
            cwd=self.directory,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=DEADLINE,
            **{"input": ""} | options,
        )


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)
