"""A client for the commands that talk to Milvaion."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from milvaion_worker.cli.arguments.durations import duration
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.terminal import echo
from milvaion_worker.client.blocking import Client
from milvaion_worker.errors import ClientError, InvalidRequestError

WORKER_FLAG = click.option(
    "--worker-id", metavar="ID", help="The worker whose jobs are meant. [MILVAION_WORKER_ID]"
)
LIMIT_FLAG = click.option(
    "--limit", default=20, show_default=True, help="List at most this many. Each costs a request."
)
TIMEOUT_FLAG = click.option("--timeout", type=duration, help="Wait at most this long.")


@contextmanager
def connected(worker_id: str | None = None) -> Iterator[Client]:
    with explained(WRONG_CALL):
        client = Client.from_env(worker_id=worker_id) if worker_id else Client.from_env()
    with client, client_errors_explained():
        yield client


@contextmanager
def waiting_for(run_id: str) -> Iterator[None]:
    echo(f"Waiting for {run_id}. Ctrl+C leaves it running.", err=True)
    try:
        yield
    except TimeoutError as error:
        raise Failure(str(error), FAILED) from None


@contextmanager
def client_errors_explained() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = WRONG_CALL if isinstance(error, InvalidRequestError) else FAILED
        raise Failure(str(error), code) from None
