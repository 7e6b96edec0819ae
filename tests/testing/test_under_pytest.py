import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.one_case
@pytest.mark.parametrize(
    "flags", [[], ["-n1", "--timeout-method=thread", "-k", "left_behind"]], ids=["plain", "xdist"]
)
def test_forking_from_pytest_works_and_leaves_nothing_behind(flags):
    suite = Path(__file__).with_name("users_suite.py")
    options = ["--noconftest", "-pno:cacheprovider", "-Werror", "--timeout=60", *flags]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", suite, *options], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
