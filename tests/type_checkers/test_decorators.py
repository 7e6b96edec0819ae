import subprocess
import sys
from pathlib import Path

import pytest

TYPED_APP = """
from collections.abc import Iterator
from typing import assert_type
from milvaion_worker import JobContext, Worker, WorkerOptions
from milvaion_worker.events import JobFailed

worker = Worker(WorkerOptions(worker_id="typed"))

@worker.job("CountJob", max_retries=1)
def count(ctx: JobContext, text: str) -> int:
    return len(text)

@worker.job("FetchJob")
async def fetch(ctx: JobContext) -> bytes:
    return b""

@worker.around_job
def hook(ctx: JobContext) -> Iterator[None]:
    yield

@worker.on(JobFailed)
def alert(event: JobFailed) -> bool:
    return event.will_retry

async def use(ctx: JobContext, event: JobFailed) -> None:
    assert_type(count(ctx, text="a"), int)
    assert_type(await fetch(ctx), bytes)
    assert_type(hook(ctx), Iterator[None])
    assert_type(alert(event), bool)
    count(ctx, 1)  # wrong
    worker.job("TypoJob", max_retry=1)  # wrong
"""


@pytest.mark.parametrize(
    "checker",
    [
        # Its options differ from those of `make lint`, so each would void the other's cache.
        ["mypy", "--follow-imports=silent", "--cache-dir=.mypy_cache/typed_app"],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_type_checkers_keep_the_decorated_functions_type(checker, tmp_path):
    app = tmp_path / "typed_app.py"
    app.write_text(TYPED_APP)

    command = [sys.executable, "-m", *checker, app]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    errors = [line for line in done.stdout.splitlines() if " error: " in line]
    wrong = [n for n, line in enumerate(TYPED_APP.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(line.split(":")[1]) for line in errors] == wrong, done.stdout + done.stderr
