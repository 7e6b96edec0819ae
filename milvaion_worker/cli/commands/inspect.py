"""`milvaion-worker inspect`: what one instance is doing now."""

from datetime import timedelta

import click
import httpx
import msgspec

from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.reports import JSON_FLAG, Row, print_json, print_table
from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.options import WorkerOptions, kinds
from milvaion_worker.options.fields import checked, read_variable
from milvaion_worker.protocol.progress import Progress
from milvaion_worker.runtime.telemetry.snapshot import JobSnapshot, Snapshot

_TIMEOUT = 10.0
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_HEADINGS = ("JOB", "OCCURRENCE", "STATE", "PID", "AGE", "PROGRESS", "WHY")


@click.command("inspect")
@click.argument("address", required=False)
@click.option("--stacks", is_flag=True, help="Also show where in its code each running job is.")
@JSON_FLAG
def command(address: str | None, stacks: bool, as_json: bool) -> None:
    """List the jobs that one worker is running or holding.

    ADDRESS is the worker's health port, as PORT or HOST:PORT. The default is that of
    MILVAION_HEALTH_HOST and MILVAION_HEALTH_PORT.
    """
    with explained(WRONG_CALL):
        url = _url_of(address.strip()) if address else _url_from_variables()
    snapshot = _fetch(url, "/stacks" if stacks else "/jobs")
    if as_json:
        print_json(snapshot)
        return
    echo(paint(_headline(snapshot), bold=True))
    if snapshot.jobs:
        print_table(_HEADINGS, list(map(_row, snapshot.jobs)))


def _url_from_variables() -> httpx.URL:
    if not (port := read_variable("MILVAION_HEALTH_PORT", kinds.PORT.or_none())):
        raise Failure(
            "Give the worker's health port, as in `milvaion-worker inspect 8080`, or set "
            "MILVAION_HEALTH_PORT. A worker has one only if it was started with health_port."
        )
    host = read_variable("MILVAION_HEALTH_HOST", kinds.TEXT, WorkerOptions.health_host)
    return _url_of(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")


def _url_of(address: str) -> httpx.URL:
    if (port := address.removeprefix(":")).isdecimal():
        address = f"127.0.0.1:{port}"
    wrong = Failure("The address must be PORT or HOST:PORT, as in 8080 or shop-worker:8080.")
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:
        raise wrong from None
    # `httpx.URL` drops a port that is the scheme's default.
    has_port = url.port or address.endswith(":80")
    if url.scheme != "http" or not url.host or not has_port or url.userinfo:
        raise wrong
    # The resolver would take a larger number modulo 65536, and reach another port.
    number = checked("The port", url.port or 80, kinds.PORT)
    return httpx.URL(scheme="http", host=_LOOPBACK_FOR.get(url.host, url.host), port=number)


def _fetch(url: httpx.URL, path: str) -> Snapshot:
    try:
        # A proxy from the environment could not reach a worker's loopback address.
        reply = httpx.get(url.join(path), timeout=_TIMEOUT, trust_env=False)
    except httpx.ReadTimeout:
        raise Failure(
            f"{url} accepted the connection, but gave no answer in {_TIMEOUT:.0f} s. The worker "
            "may be suspended, or a job that runs in a thread may hold the GIL in native code.",
            FAILED,
        ) from None
    except httpx.HTTPError as error:
        hint = "Is the worker running, with this health_port and health_host?"
        raise Failure(f"No worker answers at {url}: {error}. {hint}", FAILED) from None
    if reply.status_code == httpx.codes.SERVICE_UNAVAILABLE:
        raise Failure(f"The worker at {url} is stuck: {reply.text[:200].strip()}.", FAILED)
    try:
        return msgspec.json.decode(reply.content, type=Snapshot)
    except msgspec.DecodeError:
        raise Failure(
            f"{url} is not the health port of a worker of version 0.2 or later.", FAILED
        ) from None


def _headline(snapshot: Snapshot) -> str:
    running = sum(job.pid is not None for job in snapshot.jobs)
    held = sum(job.state == "held" for job in snapshot.jobs)
    text = f"{snapshot.instance_id} (pid {snapshot.pid}, {snapshot.slots} slots): "
    text += f"{running} running, {held} held"
    return f"{text}. It is not ready: {snapshot.not_ready}" if snapshot.not_ready else text


def _row(job: JobSnapshot) -> Row:
    cells = (
        f"{job.job_name} (retry {job.retry_count})" if job.retry_count else job.job_name,
        job.occurrence_id,
        job.state,
        str(job.pid or "-"),
        str(timedelta(seconds=round(job.age))),
        str(Progress(job.progress.done, job.progress.total)) if job.progress else "-",
        job.reason or "",
    )
    return Row(cells, job.stack or "")
