"""`dev` keeps a run's checkpoint while its worker is replaced."""

import contextlib

from milvaion_worker import Client
from tests.support.dev_server import DevServer
from tests.support.waiting import DEADLINE

APP = """
import time

@worker.job("ImportJob")
def import_rows(ctx):
    if EDITION == 2:
        return ctx.checkpoint
    ctx.save_checkpoint("first")
    ctx.save_checkpoint("second")
    ctx.log("saved twice")
    time.sleep(3000)
"""


def test_a_checkpoint_survives_a_reload(cli, sandbox, waiter):
    cli.write(f"EDITION = 1{APP}")
    dev = DevServer(sandbox, waiter, cli.directory, "--reload")
    with contextlib.closing(dev), Client(dev.url, worker_id="shop") as client:
        dev.wait_for_output("is ready for")
        run = client.dispatch("ImportJob")
        dev.wait_for_output("saved twice")

        cli.write(f"EDITION = 2{APP}")

        assert run.wait(DEADLINE).result == "second"
