"""`dev --port`, as a real process on loopback."""

import contextlib
import json
import os
import signal
import socket
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from milvaion_worker import Client, InvalidRequestError, JobRef, Status
from milvaion_worker.local_scheduler.http_server import BODY_BYTES
from milvaion_worker.protocol.limits import DATA_BYTES
from tests.support.dev_server import DevServer
from tests.support.waiting import DEADLINE

READY = "is ready for"
JSON = "Content-Type: application/json"
APP = """
    import os, time

    worker.add_job("EchoJob", lambda ctx: [EDITION, ctx.data])
    worker.add_job("SizeJob", lambda ctx: len(ctx.data))
    worker.add_job("BadJob", lambda ctx: 1 / 0, max_retries=0)

    @worker.job("LongJob")
    def long(ctx):
        ctx.log(f"long job of edition {EDITION}")
        time.sleep(3000 if EDITION == 1 else 0)
        return ctx.client.dispatch("EchoJob").id

    @worker.job("FlakyJob", backoff=3000, max_retries=1)
    def flaky(ctx):
        ctx.log(f"flaky job of edition {EDITION}")
        raise OSError

    @worker.job("LaterJob")
    def later(ctx):
        if EDITION == 1:
            raise Defer(4)
        return EDITION
"""


def write_app(cli, edition=1, more=""):
    cli.write(f"EDITION = {edition}\n{textwrap.dedent(APP)}{more}")


@pytest.fixture
def start_dev(cli, sandbox, waiter):
    def start(*flags):
        dev = DevServer(sandbox, waiter, cli.directory, *flags)
        exits.callback(dev.close)
        return dev, exits.enter_context(Client(dev.url, worker_id="shop"))

    with contextlib.ExitStack() as exits:
        yield start


def exchange(dev, start, *headers, body=b"", host="127.0.0.1"):
    """Send exactly these bytes, and return the status and the message of the reply."""
    lines = [start, *([f"Host: {host}"] if host else []), "Connection: close", *headers]
    if body:
        lines.append(f"Content-Length: {len(body)}")
    with socket.create_connection(("127.0.0.1", dev.port), DEADLINE) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        with connection.makefile("rb") as reply:
            head, _, content = reply.read().partition(b"\r\n\r\n")
    assert b"access-control" not in head.lower()
    messages = json.loads(content).get("messages")
    return int(head.split()[1]), messages[0]["message"] if messages else ""


def listeners_in(dev):
    return [
        (process.pid, connection.laddr.ip)
        for process in dev.process.family()
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    ]


def test_it_refuses_web_pages_and_malformed_requests(cli, start_dev):
    write_app(cli)
    dev, client = start_dev()
    get, post = "GET /api/v1/dashboard HTTP/1.1", "POST /api/v1/jobs/job HTTP/1.1"
    job = b'{"displayName": "x", "workerId": "shop", "selectedJobName": "EchoJob"}'

    for header in ("Origin: null", "Sec-Fetch-Site: none", f"Referer: {dev.url}/"):
        assert exchange(dev, post, JSON, header, body=job)[0] == 403
    for host in ("shop.example", "127.0.0.1.shop.example", "localhost@shop.example", None):
        assert exchange(dev, post, JSON, body=job, host=host)[0] == 403
    preflight = "Access-Control-Request-Method: POST"
    assert exchange(dev, "OPTIONS /api/v1/jobs/job HTTP/1.1", preflight)[0] == 403
    assert exchange(dev, post, "Content-Type: text/plain; x=application/json", body=job)[0] == 403
    status, message = exchange(dev, get, "User-Agent: Mozilla/5.0")
    assert (status, JSON in message) == (403, True)

    assert exchange(dev, post, "User-Agent: milvaion-worker/1", body=job)[0] == 415
    assert exchange(dev, post, JSON, body=b" " * (BODY_BYTES + 1))[0] == 413
    assert exchange(dev, post, JSON, "Transfer-Encoding: chunked")[0] == 411
    assert exchange(dev, post, JSON, "Content-Length: -1")[0] == 400
    for body in (b"", b"{", b"[]", b'{"displayName": "\xff"}', b'{"x":' + b"[" * 10**5):
        assert exchange(dev, post, JSON, body=body)[0] == 400
    assert exchange(dev, "nonsense")[0] == 400
    assert exchange(dev, "GET /api/v1/secrets HTTP/1.1", JSON)[0] == 404

    assert not any(vars(client.stats()).values())
    assert exchange(dev, get, JSON, host=f"localhost:{dev.port}") == (200, "")
    assert exchange(dev, post, JSON, body=job) == (200, "")
    dev.wait_for_output("EchoJob +Completed")
    assert "Traceback" not in dev.process.output


def test_it_serves_any_login_a_burst_and_the_largest_data_and_stops_on_ctrl_c(cli, start_dev):
    write_app(cli)
    dev, client = start_dev()

    def dispatch(number):
        login = {"api_key": "any"} if number % 2 else {"api_username": "a", "api_password": "b"}
        with Client(dev.url, worker_id="shop", **login) as own:
            return own.dispatch("EchoJob", number).wait(DEADLINE).result[1]

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(dispatch, range(12))) == list(range(12))
    quotes = '"' * (DATA_BYTES // 2 - 1)
    assert client.dispatch("SizeJob", quotes).wait(DEADLINE).result == len(quotes)
    assert listeners_in(dev) == [(dev.process.pid, "127.0.0.1")]
    second = cli("dev", "app.py", "--port", str(dev.port))
    assert second.returncode == 2
    assert f"Cannot listen on port {dev.port}: Address already in use" in second.stderr

    dev.process.send_signal(signal.SIGINT)

    assert dev.wait_until_gone() == 0


def test_a_reload_and_a_broken_edit_lose_nothing(cli, start_dev):
    cli.write("def broken(")
    dev, client = start_dev("--reload")
    dev.wait_for_output("(?s)SyntaxError.*Waiting for a change")
    early = client.dispatch("echojob", "early")
    write_app(cli)
    assert early.wait(DEADLINE).result == [1, "early"]
    dead = client.dispatch("BadJob")
    assert dead.wait(DEADLINE).status is Status.FAILED
    delayed = client.dispatch("EchoJob", delay=3000)
    retrying, running, deferred = map(client.dispatch, ("FlakyJob", "LongJob", "LaterJob"))
    for line in ("FlakyJob +Retrying", "long job of edition 1", "LaterJob +Deferred"):
        dev.wait_for_output(line)
    assert listeners_in(dev) == [(dev.process.pid, "127.0.0.1")]

    cli.write("raise OSError('a broken edit')")
    dev.wait_for_output('(?s)app.py", line 3.*a broken edit.*Waiting for a change')
    queued, new, unwanted = map(client.dispatch, ("EchoJob", "NewJob", "EchoJob"))
    lacking = client.dispatch(JobRef("LackingJob", worker_id="local"))
    assert (unwanted.cancel(), queued.status()) == (True, Status.QUEUED)
    more = "worker.add_job('NewJob', lambda ctx: 'new')\nworker.schedule('NewJob', every='1s')"
    write_app(cli, 2, more)

    assert [run.wait(DEADLINE).result for run in (queued, new, deferred)] == [[2, None], "new", 2]
    assert client.get_run(running.wait(DEADLINE).result).wait(DEADLINE).result == [2, None]
    dev.wait_for_output("NewJob +Completed", count=2)
    assert lacking.wait(DEADLINE).status is Status.FAILED
    assert early.wait(0).result == [1, "early"]
    assert [job.occurrence_id for job in client.dead_jobs()] == [dead.id]
    statuses = [run.status() for run in (delayed, retrying, unwanted)]
    assert statuses == [Status.QUEUED, Status.RUNNING, Status.CANCELLED]
    assert "flaky job of edition 2" not in dev.process.output
    for run in (delayed, retrying):
        run.cancel()
        assert run.wait(DEADLINE).status is Status.CANCELLED

    write_app(cli, 3)
    dev.wait_for_output(READY, count=3)
    with pytest.raises(InvalidRequestError, match="NewJob"):
        client.dispatch(JobRef("NewJob", worker_id="local"))
    assert client.dispatch("NewJob").wait(DEADLINE).status is Status.SKIPPED
    dev.process.send_signal(signal.SIGINT)
    assert dev.wait_until_gone() == 0


def test_a_killed_worker_loses_no_run_and_a_killed_dev_leaves_no_process(cli, start_dev):
    write_app(cli)
    dev, client = start_dev("--reload")
    client.dispatch("LongJob")
    dev.wait_for_output("long job of edition 1")

    psutil.Process(dev.process.pid).children()[0].kill()
    dev.wait_for_output("Waiting for a change")
    write_app(cli, more="# Saved again.")
    dev.wait_for_output("long job of edition 1", count=2)
    worker = psutil.Process(dev.process.pid).children()[0]
    worker.terminate()
    worker.send_signal(signal.SIGINT)
    dev.wait_for_output("exited with code 0. Waiting for a change")
    write_app(cli, more="# And again.")
    dev.wait_for_output("long job of edition 1", count=3)
    dev.process.send_signal(signal.SIGKILL)

    assert dev.wait_until_gone() == -signal.SIGKILL
    assert "Traceback" not in dev.process.output


def test_an_idle_dev_stops_whichever_of_its_threads_gets_the_signal(cli, start_dev, waiter):
    write_app(cli)
    dev, _ = start_dev()
    process = psutil.Process(dev.process.pid)
    waiter.until(lambda: process.status() == psutil.STATUS_SLEEPING, "the main thread to wait")

    os.kill(min(each.id for each in process.threads() if each.id != process.pid), signal.SIGTERM)

    assert dev.wait_until_gone() == 0
