"""Connections that the app opened before the fork."""

import json
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from milvaion_worker.events import JobFinished
from tests.support.messages import Status
from tests.support.network import HOST

pytestmark = pytest.mark.parametrize("transport", ["memory"])

NOTE = "opened before the fork"


class TellPort(BaseHTTPRequestHandler):
    """Answers with the client's port, which tells one connection from another."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = str(self.client_address[1]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class CollectLines(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.server.received.append(line.decode().strip())


@pytest.fixture
def serve():
    with ExitStack() as exits:

        def serve(server):
            server.daemon_threads, server.received = True, []
            exits.enter_context(server)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            exits.callback(server.shutdown)
            return server

        yield serve


@pytest.fixture
def http_port(serve):
    return serve(ThreadingHTTPServer((HOST, 0), TellPort)).server_port


def run(scheduler, name, data=None):
    return scheduler.dispatch(name, data).wait_until_finished()


def result_of(occurrence):
    assert occurrence.wait_until_finished().status is Status.COMPLETED, occurrence.error
    return json.loads(occurrence.result)


def expect_a_connection_each(scheduler, worker):
    """`AskJob` and the worker's output name the connection that each client has used."""
    of_jobs = [result_of(each) for each in [scheduler.dispatch("AskJob") for _ in range(3)]]
    worker.stop()
    lines = worker.output.splitlines()
    before, after = (json.loads(line[5:]) for line in lines if line.startswith("used "))

    assert after == before
    for client, own in before.items():
        assert len({own, *(used[client] for used in of_jobs)}) == 4, client


def ask_everywhere(worker, ask):
    import atexit

    print("used", json.dumps(ask()))
    worker.add_job("AskJob", lambda ctx: ask(), max_retries=0)
    atexit.register(lambda: print("used", json.dumps(ask())))


def test_pools_reconnect_in_each_job_and_the_workers_connections_live_on(
    scheduler, start_worker, serve, http_port, redis_server, tmp_path
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    secure = ThreadingHTTPServer((HOST, 0), TellPort)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    urls = [f"http://{HOST}:{http_port}", f"https://{HOST}:{serve(secure).server_port}"]
    redis_url = redis_server.url()

    def app(worker):
        import httpx
        import redis
        import requests

        socket.setdefaulttimeout(30)
        session = requests.Session()
        session.trust_env, session.verify = False, trusted
        client = httpx.Client(
            verify=ssl.create_default_context(cafile=trusted),
            limits=httpx.Limits(keepalive_expiry=None),
            trust_env=False,
        )
        # Unlike its pool, this does not notice a fork.
        cache = redis.Redis.from_url(redis_url, protocol=2).connection_pool.make_connection()

        def ask_redis():
            cache.send_command("CLIENT", "ID")
            return cache.read_response()

        def ask():
            retry = redis.retry.Retry(redis.backoff.NoBackoff(), 1)
            return {
                "redis": retry.call_with_retry(ask_redis, lambda _: cache.disconnect()),
                **{f"requests {url}": session.get(url).text for url in urls},
                **{f"httpx {url}": client.get(url).text for url in urls},
            }

        ask_everywhere(worker, ask)

    expect_a_connection_each(scheduler, start_worker(app))


def test_libpqs_pools_reconnect_and_its_plain_connection_fails_with_the_cause(
    scheduler, start_worker, postgres
):
    url, engine_url = postgres.url(), postgres.url("postgresql+psycopg")

    def app(worker):
        import psycopg
        import psycopg_pool
        import sqlalchemy

        engine = sqlalchemy.create_engine(engine_url, pool_pre_ping=True)
        pool = psycopg_pool.ConnectionPool(url, min_size=1, open=True)
        plain = psycopg.connect(url, autocommit=True)

        def ask():
            query = "select pg_backend_pid()"
            with engine.connect() as first, pool.connection() as second:
                return {
                    "sqlalchemy": first.exec_driver_sql(query).scalar(),
                    "psycopg_pool": second.execute(query).fetchone()[0],
                }

        ask_everywhere(worker, ask)
        worker.add_job("PlainJob", lambda ctx: plain.execute("select 1"), max_retries=0)
        worker.add_job(
            "TypoJob", lambda ctx: engine.connect().exec_driver_sql("selct"), max_retries=0
        )

    worker = start_worker(app)

    assert f"{HOST}:{postgres.port} that was {NOTE}" in run(scheduler, "PlainJob").error
    assert NOTE not in run(scheduler, "TypoJob").error
    assert "These threads are running" not in worker.output
    expect_a_connection_each(scheduler, worker)


def test_only_a_failure_of_an_inherited_connection_names_it_and_the_remedy(
    scheduler, start_worker, serve, http_port
):
    class Greet(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            self.server.received += self.rfile

    mail_server = serve(socketserver.ThreadingTCPServer((HOST, 0), Greet))
    mail_port = mail_server.server_address[1]

    def app(worker):
        import contextlib
        import http.client
        import signal
        import smtplib

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        web = http.client.HTTPConnection(HOST, http_port)
        web.connect()
        mail = smtplib.SMTP(HOST, mail_port, local_hostname="test")

        @worker.job("FailJob", max_retries=0)
        def fail(ctx, how):
            if how == "http":
                with contextlib.suppress(OSError):  # Only a second write can raise SIGPIPE.
                    web.sock.send(b"GET")
                web.request("GET", "/")
            if how == "smtp":
                mail.noop()
            if how == "after recovering":
                with contextlib.suppress(OSError):
                    mail.noop()
                raise ValueError("no such mailbox")
            raise ConnectionResetError("Connection reset by another server")

    start_worker(app)
    hows = ["http", "smtp", "after recovering", "elsewhere"]
    http, smtp, *unrelated = (run(scheduler, "FailJob", how).error for how in hows)

    assert f"a connection to {HOST}:{http_port} that was {NOTE}" in http
    assert f"a connection to {HOST}:{mail_port} that was {NOTE}" in smtp
    assert 'Open it in the job or in a dependency, or set isolation="spawn".' in smtp
    assert [error for error in unrelated if NOTE in error] == []
    assert mail_server.received == []


@pytest.mark.parametrize("slots", [1, 2])
def test_a_job_keeps_what_an_at_fork_hook_connected_for_it_and_all_if_it_runs_alone(
    scheduler, start_worker, http_port, slots
):
    def app(worker):
        def connect():
            return socket.create_connection((HOST, http_port))

        streams, worker_pid = {"app": connect(), "job": connect()}, os.getpid()

        def reconnect_in_child():
            with connect() as new:
                os.dup2(new.fileno(), streams["job"].fileno())
            if os.getppid() == worker_pid:
                streams["template"] = connect()

        def connect_in_template():
            if os.getpid() != worker_pid and "later" not in streams:
                streams["later"] = connect()

        os.register_at_fork(after_in_child=reconnect_in_child, after_in_parent=connect_in_template)

        @worker.job("ListJob", max_retries=0)
        def list_connected(ctx):
            return {name: bool(stream.getpeername()) for name, stream in streams.items()}

    start_worker(app, max_parallel_jobs=slots)
    *_, connected = (result_of(scheduler.dispatch("ListJob")) for _ in range(3))

    assert connected == {"job": True, **dict.fromkeys(["app", "template", "later"], slots == 1)}


def test_what_jobs_can_share_goes_on_working(scheduler, start_worker, waiter, serve, sandbox):
    class CollectDatagrams(socketserver.BaseRequestHandler):
        def handle(self):
            self.server.received.append(self.request[0].decode())

    directory = sandbox.new_directory("sockets")
    paths = {name: str(directory / name) for name in ("journal", "statsd")}
    servers = {
        name: serve(socketserver.ThreadingUnixStreamServer(path, CollectLines))
        for name, path in paths.items()
    }
    servers["tcp"] = serve(socketserver.ThreadingTCPServer((HOST, 0), CollectLines))
    servers["udp"] = serve(socketserver.UDPServer((HOST, 0), CollectDatagrams))
    tcp, udp = servers["tcp"].server_address, servers["udp"].server_address

    def app(worker):
        import asyncio
        import multiprocessing

        import statsd

        journal = socket.socket(socket.AF_UNIX)  # It stays, as a duplicate.
        journal.connect(paths["journal"])
        os.dup2(journal.fileno(), 1)
        clients = [
            statsd.StatsClient(*udp),
            statsd.TCPStatsClient(*tcp),
            statsd.UnixSocketStatsClient(paths["statsd"]),
        ]
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.connect(udp)
        listener = socket.create_server((HOST, 0))
        loop = asyncio.new_event_loop()
        shared = multiprocessing.get_context("fork").Manager().list()
        blocking = socket.create_connection(tcp)
        socket.setdefaulttimeout(30)
        for client in clients:
            client.incr("warm")
        shared.append("warm")

        @worker.job("ReportJob", max_retries=0, execution_timeout=20)
        def report(ctx):
            print("printed")
            journal.sendall(b"duplicate\n")
            datagrams.send(b"datagram")
            for client in clients:
                client.incr("job")
            with socket.create_connection(listener.getsockname()):
                listener.accept()
            shared.append("job")
            return loop.run_until_complete(asyncio.to_thread(list, shared))

        @worker.on(JobFinished)
        def report_mode(_event):
            print("blocking:", os.get_blocking(blocking.fileno()), file=sys.stderr)

    worker = start_worker(app)

    assert result_of(scheduler.dispatch("ReportJob")) == ["warm", "job"]
    expected = {
        "journal": {"printed", "duplicate"},
        "statsd": {"job:1|c"},
        "tcp": {"job:1|c"},
        "udp": {"job:1|c", "datagram"},
    }
    for name, lines in expected.items():
        waiter.until(lambda n=name, want=lines: want <= set(servers[n].received), f"{name}'s lines")
    worker.wait_for_output("blocking: True")


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["dgram", "stream"])
def test_the_c_librarys_syslog_goes_on_working(scheduler, start_worker, kind):
    private_dev = ["unshare", "--user", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*private_dev, "true"]).returncode:
        pytest.skip("A /dev/log of the test's own needs a mount namespace.")
    script = 'mount -t tmpfs - /dev && touch /dev/null && ln -s /proc/self/fd /dev && exec "$@"'

    def app(worker):
        import syslog

        daemon = socket.socket(socket.AF_UNIX, kind)
        daemon.bind("/dev/log")
        daemon.settimeout(20)
        if kind == socket.SOCK_STREAM:
            daemon.listen()

        def log(text):
            syslog.syslog(text)
            accepted.append(daemon.accept()[0] if kind == socket.SOCK_STREAM else daemon)
            return accepted[-1].recv(1000).decode()

        accepted = []
        log("warm")
        worker.add_job("LogJob", lambda ctx: "from the job" in log("from the job"), max_retries=0)

    start_worker(app, launcher=[*private_dev, "sh", "-c", script, "sh"])

    assert result_of(scheduler.dispatch("LogJob")) is True
