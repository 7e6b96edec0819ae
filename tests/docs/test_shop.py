"""The shop in examples/, run with the commands of its README."""

import contextlib
import json
import re
import shutil

import pytest

from tests.docs.shell import Shell
from tests.support.network import answers, free_port
from tests.support.workers import PROJECT

SHOP = PROJECT / "examples/shop"
COMMANDS = re.findall(r"```sh\n(.*?)```", (SHOP / "README.md").read_text(), re.DOTALL)
MIGRATE, WORKER, WEB, PLACE_ORDER, SHOW_ORDER, TEST = COMMANDS


class Shop(Shell):
    """A copy of the shop, with free ports in place of the README's."""

    def __init__(self, sandbox, waiter):
        leftovers = shutil.ignore_patterns("*.sqlite3", "outbox")
        directory = shutil.copytree(SHOP, sandbox.new_directory("shop") / "shop", ignore=leftovers)
        super().__init__(sandbox, waiter, directory, {"8765": free_port(), "8000": free_port()})

    def serve(self, script, port):
        process = self.start(script)
        own_port, greeting = self.substitutes[port], b"GET / HTTP/1.0\r\n\r\n"
        self._waiter.until(lambda: answers(own_port, greeting), f"port {port} to answer")
        return process


@pytest.fixture
def shop(sandbox, waiter):
    with contextlib.closing(Shop(sandbox, waiter)) as shop:
        yield shop


def test_an_order_from_the_web_app_is_charged_and_receipted_by_the_worker(shop, waiter):
    shop.run(MIGRATE)
    worker = shop.serve(WORKER, "8765")
    shop.serve(WEB, "8000")

    assert json.loads(shop.run(PLACE_ORDER)) == {"id": 1, "state": "placed"}

    waiter.until(lambda: re.search("SendReceiptJob +Completed", worker.output), "the receipt")
    assert json.loads(shop.run(SHOW_ORDER)) == {"id": 1, "state": "paid"}
    mail = "".join(path.read_text() for path in (shop.directory / "outbox").iterdir())
    assert "To: ada@example.com" in mail
    assert "You have paid 4.50" in mail


def test_the_shops_own_tests_pass(shop):
    assert re.search(r"= [1-9]\d* passed(, \d+ warnings?)? in", shop.run(TEST))
