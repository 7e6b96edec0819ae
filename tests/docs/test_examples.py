import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.waiting import DEADLINE

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_RUNS = [
    ("basic_worker.py", "SendEmailJob", "{}", {"queued_for": "postmaster@example.com"}),
    ("cpu_worker.py", "CountPrimesJob", '{"below": 100}', {"primes": 25}),
    ("http_worker.py", "FetchJob", '{"url": "API_URL/rates"}', {"EUR": 0.92}),
    ("mail_worker.py", "SendEmailJob", '{"to": "a@example.com"}', {"sent_to": "a@example.com"}),
    ("mail_worker.py", "SendEmailJob", '{"to": "a@example.org"}', "no such mailbox"),
    ("unruly_worker.py", "SegfaultJob", "null", "killed by SIGSEGV"),
]


@pytest.fixture(scope="module")
def servers():
    with runpy.run_path(str(EXAMPLES / "local_servers.py"))["running"]() as variables:
        yield variables


def python(*arguments, cwd, env):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=DEADLINE
    )


def test_every_example_is_run_here():
    tried = {name for name, *_ in EXAMPLE_RUNS} | {"demo.py", "local_servers.py"}

    assert {path.name for path in EXAMPLES.glob("*.py")} == tried


@pytest.mark.parametrize(("name", "job", "data", "expected"), EXAMPLE_RUNS)
def test_an_example_does_its_work(servers, tmp_path, name, job, data, expected):
    arguments = ["try", EXAMPLES / name, job, data.replace("API_URL", servers["API_URL"]), "--json"]

    done = python("-m", "milvaion_worker", *arguments, cwd=tmp_path, env=servers)

    report = json.loads(done.stdout)
    if isinstance(expected, str):
        assert expected in report["error"]
    else:
        assert report["result"] == expected


def test_the_demo_prints_the_summary_in_the_readme(tmp_path):
    """It runs without those of the SDK's dependencies that `make demo` does not install."""
    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    needed = {re.split("[<>]", each)[0] for each in project["dependencies"]}
    for absent in needed - set((EXAMPLES / "requirements.txt").read_text().splitlines()):
        (tmp_path / f"{absent.replace('-', '_')}.py").write_text("raise ModuleNotFoundError")

    done = python(EXAMPLES / "demo.py", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Retrying") == 2
    summary = done.stdout[done.stdout.index("Summary") :]
    assert summary in (EXAMPLES.parent / "README.md").read_text(encoding="utf-8")
