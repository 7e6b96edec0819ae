"""The shop in examples/, run with the commands of its README."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.network import answers, free_port
from tests.support.waiting import DEADLINE
from tests.support.workers import PROJECT, worker_environment

SHOP = PROJECT / "examples/shop"
COMMANDS = re.findall(r"```sh\n(.*?)```", (SHOP / "README.md").read_text(), re.DOTALL)
MIGRATE, WORKER, WEB, PLACE_ORDER, SHOW_ORDER, TEST = COMMANDS


class Shop:
    """A copy of the shop, with free ports in place of the README's."""

    def __init__(self, sandbox, waiter):
        leftovers = shutil.ignore_patterns("*.sqlite3", "outbox")
        self.directory = shutil.copytree(
            SHOP, sandbox.new_directory("shop") / "shop", ignore=leftovers
        )
        self.ports = {"8765": free_port(), "8000": free_port()}
        self.processes = []
        self._sandbox = sandbox
        self._waiter = waiter
        self._env = {k: v for k, v in worker_environment().items() if not k.startswith("PYTEST_")}
        self._env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env["NO_PROXY"] = self._env["no_proxy"] = "127.0.0.1"

    def run(self, script):
        done = subprocess.run(
            self._shell(script),
            cwd=self.directory,
            env=self._env,
            capture_output=True,
            text=True,
            timeout=2 * DEADLINE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, script, port):
        process = self._sandbox.spawn(self._shell(script), cwd=self.directory, env=self._env)
        self.processes.append(process)
        self._waiter.witnesses.append(process.last_lines)
        greeting = b"GET / HTTP/1.0\r\n\r\n"
        self._waiter.until(lambda: answers(self.ports[port], greeting), f"port {port} to answer")
        return process

    def _shell(self, script):
        return ["sh", "-ec", re.sub("8765|8000", lambda port: str(self.ports[port[0]]), script)]


@pytest.fixture
def shop(sandbox, waiter):
    shop = Shop(sandbox, waiter)
    yield shop
    for process in shop.processes:
        process.destroy()


def test_an_order_from_the_web_app_is_charged_and_receipted_by_the_worker(shop, waiter):
    shop.run(MIGRATE)
    worker = shop.start(WORKER, "8765")
    shop.start(WEB, "8000")

    assert json.loads(shop.run(PLACE_ORDER)) == {"id": 1, "state": "placed"}

    waiter.until(lambda: re.search("SendReceiptJob +Completed", worker.output), "the receipt")
    assert json.loads(shop.run(SHOW_ORDER)) == {"id": 1, "state": "paid"}
    mail = "".join(path.read_text() for path in (shop.directory / "outbox").iterdir())
    assert "To: ada@example.com" in mail
    assert "You have paid 4.50" in mail


def test_the_shops_own_tests_pass(shop):
    assert re.search(r"= [1-9]\d* passed in", shop.run(TEST))
