import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import run_page

PROJECT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("README.md", "KAFKA-TRANSPORT.md", "docs/*.md")
    for page in sorted(PROJECT.glob(pattern))
    # The tutorial's blocks are separate files, which test_tutorial.py runs.
    if run_page.blocks_of(page) and page.name != "tutorial.md"
]


def run(page, directory):
    env = {
        k: v for k, v in os.environ.items() if not k.startswith(("MILVAION_", "KAFKA_", "PYTEST_"))
    }
    # A block that tries to connect must not find a developer's own broker.
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        env |= {
            "MILVAION_RABBITMQ_URL": f"amqp://{address}/",
            "MILVAION_REDIS_URL": f"redis://{address}",
            "MILVAION_KAFKA_BOOTSTRAP_SERVERS": address,
        }
        command = [sys.executable, "-P", run_page.__file__, page]
        return subprocess.run(
            command, cwd=directory, env=env, capture_output=True, text=True, timeout=120
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_on_a_page_runs(page, tmp_path):
    done = run(page, tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("wrong", ["assert x == 2", "async def test_x(tmp_path): assert x == 2"])
def test_a_wrong_block_fails_at_its_line(tmp_path, wrong):
    page = tmp_path / "wrong.md"
    page.write_text(f"```python\nx = 1\n```\n- Then:\n  ```python\n  {wrong}\n  ```\n")

    done = run(page, tmp_path)

    assert done.returncode != 0
    assert "wrong.md:6" in done.stdout
    assert "AssertionError" in done.stdout
