import subprocess
import sys
from pathlib import Path

import pytest

CHECKERS = {
    # Its options differ from those of `make lint`, so each would void the other's cache.
    "mypy": ["mypy", "--follow-imports=silent", "--cache-dir=.mypy_cache/typed_app"],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.fixture(params=CHECKERS)
def check_types(request, tmp_path):
    """`check_types(source)` asserts that exactly the lines ending in `# wrong` are rejected."""

    def check(source):
        app = tmp_path / "typed_app.py"
        app.write_text(source)
        command = [sys.executable, "-m", *CHECKERS[request.param], app]
        project = Path(__file__).parents[2]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True)

        errors = [line for line in done.stdout.splitlines() if " error: " in line]
        wrong = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}
        assert {int(line.split(":")[1]) for line in errors} == wrong, done.stdout + done.stderr

    return check
