"""The relay inside a test's process, where it can be given what no working job would send."""

import contextlib
import logging
import logging.handlers
import os
import queue
import resource
import socket
import subprocess
import sys
import threading

import pytest

from milvaion_worker.execution.log_relay import LogRelay, calls
from milvaion_worker.execution.log_relay.client import RelayClient
from milvaion_worker.testing import LocalScheduler, run_job


@pytest.fixture
def attach():
    logger = logging.getLogger("relayed")
    with contextlib.ExitStack() as exits:

        def attach(handler):
            logger.addHandler(handler)
            exits.callback(handler.close)
            exits.callback(logger.removeHandler, handler)
            return logger

        yield attach


@pytest.fixture(params=["linux", "darwin"])
def serve(request, attach, monkeypatch):
    """Returns the relay and the handler's key. Only Linux has sockets without a file or a port."""
    with contextlib.ExitStack() as exits:

        def serve(handler):
            attach(handler)
            with monkeypatch.context() as patch:
                patch.setattr(sys, "platform", request.param)
                relay = exits.enter_context(contextlib.closing(LogRelay(spawns=False)))
            relay.serve()
            [key] = (key for key, x in relay.route.handlers.items() if x.loggers == ["relayed"])
            return relay, key

        yield serve


def unconnected(relay):
    address = relay.route.address
    connection = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    connection.settimeout(45)
    return connection


def connect(relay):
    connection = unconnected(relay)
    connection.connect(relay.route.address)
    return connection


def was_dropped(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def line(key, text, method="emit", **fields):
    return calls.Call(key, method, {"msg": text, **fields})


def test_garbage_costs_only_its_connection(serve, tmp_path):
    relay, key = serve(logging.FileHandler(tmp_path / "log"))
    secret, frame = relay.route.secret.encode(), calls.encode(line(key, "garbage"))
    bodies = [b"", b"\xff", b"[" * 100_000, frame[4:].replace(b'"emit"', b'"close"')]
    for data in (
        b"0" * len(secret) + frame,
        secret + b"\xff\xff\xff\xff",
        secret + calls.encode(line("no such handler", "garbage")),
        *(secret + len(body).to_bytes(4) + body for body in bodies),
    ):
        with connect(relay) as connection:
            connection.sendall(data)
            assert was_dropped(connection)

    with connect(relay) as halfway, connect(relay) as killed:
        halfway.sendall(secret + frame[:-5])
        killed.sendall(secret + calls.encode(line(key, "whole", getMessage=1, args=[1], name=[])))
    relay.close()

    assert (tmp_path / "log").read_text() == "whole\n"


def test_connections_without_the_secret_cannot_pile_up(serve, tmp_path):
    relay, _ = serve(logging.FileHandler(tmp_path / "log"))
    with contextlib.ExitStack() as exits:
        connections = [exits.enter_context(connect(relay)) for _ in range(40)]
        assert was_dropped(connections[0])


def test_an_abort_in_mid_frame_spoils_no_later_record(serve, tmp_path, monkeypatch):
    def abort_halfway(connection, data):
        connection.send(data[:10])
        raise KeyboardInterrupt

    relay, key = serve(logging.FileHandler(tmp_path / "log"))
    client = RelayClient(relay.route)
    client.call(line(key, "before"))
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "sendall", abort_halfway)
        with pytest.raises(KeyboardInterrupt):
            client.call(line(key, "aborted"))
    client.call(line(key, "after"))

    assert (tmp_path / "log").read_text() == "before\nafter\n"


def test_a_handler_that_raises_is_reported_and_called_again(serve, tmp_path, capsys):
    relay, key = serve(logging.FileHandler(tmp_path / "later" / "log", delay=True))
    client = RelayClient(relay.route)

    client.call(line(key, "lost"))
    (tmp_path / "later").mkdir()
    client.call(line(key, "kept"))

    assert "FileNotFoundError" in capsys.readouterr().err
    assert (tmp_path / "later" / "log").read_text() == "kept\n"


def test_a_job_waits_while_the_worker_has_no_descriptor_free(serve, tmp_path, monkeypatch):
    def accept(listener, accept=socket.socket.accept):
        try:
            return accept(listener)
        except OSError:
            refused.set()
            raise

    refused = threading.Event()
    monkeypatch.setattr(socket.socket, "accept", accept)
    relay, key = serve(logging.FileHandler(tmp_path / "log"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with unconnected(relay) as connection:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            connection.connect(relay.route.address)
            connection.sendall(relay.route.secret.encode() + calls.encode(line(key, "late")))
            assert refused.wait(45)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert connection.recv(1) == calls.DONE

    assert (tmp_path / "log").read_text() == "late\n"


def test_a_queue_whose_listener_starts_in_the_job_stays_there():
    program = """
import logging.handlers, queue
from milvaion_worker.execution.log_relay import LogRelay, redirect
records = queue.Queue()
logging.root.addHandler(logging.handlers.QueueHandler(records))
redirect(LogRelay(spawns=False).route)
logging.error("for the job's own listener")
assert records.qsize() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=45)


def test_a_flood_waits_for_a_queues_listener(serve):
    records, target = queue.Queue(maxsize=2), logging.handlers.BufferingHandler(99)
    target.addFilter(lambda _: sum(range(100_000)))  # Slower than the sender.
    listener = logging.handlers.QueueListener(records, target)
    listener.start()
    relay, key = serve(logging.handlers.QueueHandler(records))
    client = RelayClient(relay.route)

    for number in range(20):
        client.call(line(key, str(number), "enqueue"))
    relay.close()

    assert [record.msg for record in target.buffer] == [str(number) for number in range(20)]
    listener.stop()


def test_a_test_process_is_left_as_it_was(worker, attach, tmp_path):
    handler = logging.FileHandler(tmp_path / "log", "w", delay=True)
    log = attach(handler)
    log.warning("before")

    @worker.job("LogJob")
    def write(ctx):
        log.warning("in a job")

    def state():
        return set(threading.enumerate()), set(os.listdir("/dev/fd")), vars(handler).copy()

    threads, descriptors, attributes = state()
    run_job(worker, "LogJob", isolated=True)
    with LocalScheduler(worker) as scheduler:
        scheduler.dispatch("LogJob").wait()

    assert state()[0] <= threads
    assert state()[1] <= descriptors
    assert state()[2] == attributes
    assert (tmp_path / "log").read_text() == "before\nin a job\nin a job\n"


def test_an_app_that_logs_to_its_console_pays_nothing():
    program = """
import logging, os, sys, threading
from milvaion_worker.execution.log_relay import LogRelay, redirect
logging.basicConfig()
before = os.listdir("/dev/fd")
relay = LogRelay(spawns=False)
relay.serve()
redirect(relay.route)
assert (os.listdir("/dev/fd"), threading.active_count()) == (before, 1)
assert not {"asyncio", "multiprocessing", "logging.handlers", "hmac"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=45)
