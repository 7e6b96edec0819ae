"""`milvaion-worker dev`: the worker and its schedules with no broker, and a server for clients."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import click

from milvaion_worker.cli.failures import WRONG_CALL, explained
from milvaion_worker.cli.local.dev_worker import DevWorker
from milvaion_worker.cli.output.reports import JSON_FLAG
from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.local_scheduler.rpc import LocalRpc
from milvaion_worker.local_scheduler.run_store import Retention
from milvaion_worker.options.extras import require_extra

_RETENTION = Retention(runs=10_000, size=100_000_000)
_TIME_TO_FINISH = 3.0
"""How long a running job can delay a reload. It is then interrupted, and runs again."""


@click.command("dev")
@click.argument("app_name", metavar="APP")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Take dispatches at http://127.0.0.1:PORT. 0 picks a free port.",
)
@click.option("--reload", is_flag=True, help="Load the app anew when a Python file changes.")
@JSON_FLAG
@click.option("--scheduler", "address", hidden=True, help="Be the worker of `dev --reload`.")
def command(
    app_name: str, port: int | None, reload: bool, as_json: bool, address: str | None
) -> None:
    """Run the app's jobs and schedules with no broker, and show each job as it goes.

    With --port, a Client whose MILVAION_API_URL is that address dispatches to it.
    Ctrl+C lets running jobs finish, and a second one stops them.
    """
    if address:
        _stop_with_parent()
        with closing(DevWorker(app_name, port is not None, as_json)) as worker:
            worker.start(Link(address))
            worker.run()
    elif reload:
        sys.exit(_run_with_reload(app_name, port, as_json))
    else:
        _run_here(app_name, port, as_json)


def _run_here(app_name: str, port: int | None, as_json: bool) -> None:
    worker = DevWorker(app_name, port is not None, as_json)
    scheduler = EmbeddedScheduler(_RETENTION)
    with closing(LocalRpc(scheduler)) as rpc, closing(worker):
        worker.start(Link(rpc.address, scheduler))
        with _serving(scheduler, rpc, port, as_json):
            worker.run()


def _run_with_reload(app_name: str, port: int | None, as_json: bool) -> int:
    """This process keeps the runs and the port, and never imports the app."""
    with explained(WRONG_CALL):
        require_extra("reload", "watchfiles", "--reload")
    from milvaion_worker.cli.reload import Reloader

    scheduler = EmbeddedScheduler(_RETENTION)
    with closing(LocalRpc(scheduler)) as rpc, _serving(scheduler, rpc, port, as_json):
        flags = [f"--port={port}"] * (port is not None) + ["--json"] * as_json
        reloader = Reloader(
            ["dev", f"--scheduler={rpc.address}", *flags, "--", app_name],
            patience=_TIME_TO_FINISH,
            outlives_worker=True,
            on_change=scheduler.expect_next_worker,
            on_exit=scheduler.detach,
        )
        return reloader.run(app_name)


@contextmanager
def _serving(
    scheduler: EmbeddedScheduler, rpc: LocalRpc, port: int | None, as_json: bool
) -> Iterator[None]:
    rpc.serve()
    with ExitStack() as exits:
        if port is not None:
            from milvaion_worker.local_scheduler.http_server import serving

            with explained(WRONG_CALL):
                url = exits.enter_context(serving(scheduler, port))
            echo(paint(f"Clients reach this with MILVAION_API_URL={url}", "cyan"), err=as_json)
        yield


def _stop_with_parent() -> None:
    """For the time in which the app loads. After that, the worker notices by itself."""
    if sys.platform != "win32":
        from milvaion_worker.execution.posix.system import signal_on_parent_death

        signal_on_parent_death(signal.SIGTERM)
