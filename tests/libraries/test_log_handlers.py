"""The app's log handlers get each job's record exactly once."""

import atexit
import contextlib
import contextvars
import json
import logging
import logging.config
import logging.handlers
import multiprocessing
import os
import queue
import resource
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.libraries.log_servers import LogServers
from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("transport", ["memory"])
both_isolations = pytest.mark.parametrize("isolation", ["fork", "spawn"])


def lines_of(directory, name):
    """Those of the rolled files too."""
    return [line for path in directory.glob(f"{name}*") for line in path.read_text().splitlines()]


def logger_with(*handlers, name="app"):
    logger = logging.getLogger(name)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for handler in handlers:
        logger.addHandler(handler)
    return logger


def script_name():
    """The `__name__` of the app's script."""
    return sys.modules["__main__"].__name__


def queued(handler, records):
    listener = logging.handlers.QueueListener(records, handler)
    listener.start()
    atexit.register(listener.stop)
    return logging.handlers.QueueHandler(records)


def finish(occurrence, status=Status.COMPLETED):
    assert occurrence.wait_until_finished().status is status
    return occurrence


@both_isolations
def test_files_buffers_and_queues_get_each_record_once(scheduler, start_worker, tmp_path, gate):
    def app(worker):
        def file(name, **options):
            return logging.FileHandler(tmp_path / name, **options)

        class Batches(logging.handlers.BufferingHandler):
            def flush(self):
                with (tmp_path / "batches").open("a") as batches:
                    batches.writelines(f"{self.format(record)}\n" for record in self.buffer)
                super().flush()

        rotating = {"class": "logging.handlers.RotatingFileHandler", "maxBytes": 60}
        rotating |= {"backupCount": 99, "filename": tmp_path / "rotating"}
        loggers = {"app": {"handlers": ["rotating"]}}
        logging.config.dictConfig(
            {"version": 1, "handlers": {"rotating": rotating}, "loggers": loggers}
        )
        timed = logging.handlers.TimedRotatingFileHandler(tmp_path / "timed", when="D")
        log = logger_with(
            timed,
            logging.handlers.WatchedFileHandler(tmp_path / "watched"),
            file("append"),
            file("write", mode="w"),
            file("delayed", mode="w", delay=True),
            logging.StreamHandler((tmp_path / "stream").open("a")),
            logging.handlers.MemoryHandler(1000, target=file("memory")),
            Batches(7),
            queued(file("queue"), queue.Queue()),
            queued(file("pipe"), multiprocessing.Queue()),
        )
        log.info("start-up")
        timed.rolloverAt = 86_400  # Long overdue, in each process.

        @worker.job("LogJob", max_retries=0)
        def write(ctx, number: int):
            ctx.log("started")
            gate.wait()
            for line in range(10):
                log.info("job %d line %d", number, line)
            if number == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    worker = start_worker(app)
    occurrences = [scheduler.dispatch("LogJob", number) for number in range(4)]
    for occurrence in occurrences:
        occurrence.wait_for_log("started")
    gate.open()
    finish(occurrences[0], Status.FAILED)
    for occurrence in (*occurrences[1:], scheduler.dispatch("LogJob", 4)):
        finish(occurrence)

    expected = [f"job {number} line {line}" for number in range(5) for line in range(10)]
    assert sorted(lines_of(tmp_path, "rotating")) == [*expected, "start-up"]
    worker.stop()
    names = "timed watched append write delayed memory batches queue pipe"
    found = {name: sorted(lines_of(tmp_path, name)) for name in names.split()}
    assert found == {name: [*expected, "start-up"] for name in found}
    assert sorted(line for line in lines_of(tmp_path, "stream") if "job" in line) == expected
    assert max(path.stat().st_size for path in tmp_path.glob("rotating*")) <= 60
    assert "WARNING" not in worker.output
    assert "Logging error" not in worker.output


@both_isolations
def test_log_servers_get_each_record_once(request, scheduler, start_worker, waiter):
    # The path of a Unix socket must be short.
    directory = tempfile.TemporaryDirectory()
    request.addfinalizer(directory.cleanup)
    servers = LogServers(Path(directory.name))
    at = servers.addresses

    def app(worker):
        log = logger_with(
            logging.handlers.SocketHandler(*at["socket"]),
            logging.handlers.DatagramHandler(*at["datagram"]),
            logging.handlers.SysLogHandler(at["syslog-udp"]),
            logging.handlers.SysLogHandler(at["syslog-tcp"], socktype=socket.SOCK_STREAM),
            logging.handlers.SysLogHandler(at["syslog-unix"]),
            logging.handlers.SysLogHandler(at["dev-log"]),
            logging.handlers.HTTPHandler("{}:{}".format(*at["http"]), "/"),
            logging.handlers.SMTPHandler(at["smtp"], "a@example.com", "b@example.com", "Log"),
        )
        socket.getfqdn = lambda: "localhost"  # smtplib would ask a name server.
        if script_name() == "__main__":
            log.info("start-up")

        @worker.job("LogJob")
        def write(ctx, number: int):
            log.info(f"job {number}")

    worker = start_worker(app, max_parallel_jobs=2)
    try:
        for occurrence in [scheduler.dispatch("LogJob", number) for number in range(2)]:
            finish(occurrence)
        waiter.until(lambda: min(map(len, servers.received.values())) >= 3, "all records")
    finally:
        worker.stop()
        servers.close()

    found = {name: sorted(texts) for name, texts in servers.received.items()}
    assert found == {name: ["job 0", "job 1", "start-up"] for name in found}


@both_isolations
def test_a_record_shows_the_job_that_wrote_it(scheduler, start_worker, tmp_path):
    def app(worker):
        tenant = contextvars.ContextVar("tenant", default="nobody")

        class WithTenant(logging.Formatter):
            def format(self, record):
                return f"{tenant.get()} {super().format(record)}"

        class Redacting(logging.FileHandler):
            def emit(self, record):
                record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
                super().emit(record)

        class Json(logging.Formatter):
            def format(self, record):
                error = self.formatException(record.exc_info)
                return json.dumps([record.process, record.getMessage(), record.order, error])

        direct = logging.FileHandler(tmp_path / "direct", "w", delay=True)
        direct.setFormatter(WithTenant("%(process)d %(message)s %(order)s"))
        direct.addFilter(lambda _: tenant.get() != "nobody")
        target = logging.FileHandler(tmp_path / "target")
        target.setFormatter(Json())
        memory = logging.handlers.MemoryHandler(9, flushLevel=99, target=target)
        behind_queue = logging.FileHandler(tmp_path / "queue")
        behind_queue.setFormatter(logging.Formatter("%(process)d %(order)s %(message)s"))
        redacting = Redacting(tmp_path / "redacted")
        log = logger_with(direct, memory, queued(behind_queue, queue.Queue()), redacting)
        # The bridge lowers the root's level for the dashboard alone.
        logging.getLogger().addHandler(logging.FileHandler(tmp_path / "root"))
        logger_with(logging.StreamHandler(), name="milvaion_worker")

        @worker.job("LogJob")
        def write(ctx):
            tenant.set("acme")
            try:
                raise KeyError("sku")
            except KeyError:
                log.exception("password hunter%d", 2, extra={"order": {"id": 7}})
            memory.flush()
            logging.info("for the dashboard")
            logging.warning("for both")
            return os.getpid()

    worker = start_worker(app, max_parallel_jobs=1)
    occurrence = finish(scheduler.dispatch("LogJob"))

    pid = int(occurrence.result)
    direct = lines_of(tmp_path, "direct")
    assert (direct[0], direct[-1]) == (
        f"acme {pid} password hunter2 {{'id': 7}}",
        "KeyError: 'sku'",
    )
    *fields, error = json.loads((tmp_path / "target").read_text())
    assert fields == [pid, "password hunter2", {"id": 7}]
    assert "in write" in error
    assert lines_of(tmp_path, "redacted")[0] == "password ***"
    assert lines_of(tmp_path, "root") == ["for both"]
    assert "for the dashboard" in occurrence.log_messages
    worker.stop()
    first, *_, last = lines_of(tmp_path, "queue")
    assert (first, last) == (f"{pid} {{'id': 7}} password hunter2", "KeyError: 'sku'")


@pytest.mark.parametrize("isolation", ["spawn"])
def test_a_spawned_job_reaches_what_only_the_main_block_sets_up(scheduler, start_worker, tmp_path):
    def app(worker):
        class Custom(logging.Handler):
            def emit(self, record):
                if record.name == "app":
                    print(f"custom got {record.getMessage()}", flush=True)

        # The script's logger has another name in a spawned process.
        target = logging.FileHandler(tmp_path / "buffered")
        own = logger_with(logging.handlers.MemoryHandler(9, target=target), name=script_name())
        rolled = logging.handlers.RotatingFileHandler(tmp_path / "rolled", backupCount=9)
        rolled.doRollover()  # A new file for each start of the worker.
        if script_name() == "__main__":
            handlers = [logging.FileHandler(tmp_path / "main", "w"), logging.StreamHandler()]
            handlers += [rolled, Custom()]
            logging.basicConfig(level="INFO", format="<%(message)s>", handlers=handlers)
            logging.getLogger("app").setLevel("DEBUG")
            logging.getLogger("noisy").setLevel("ERROR")

        @worker.job("LogJob", max_retries=0)
        def write(ctx):
            own.info("from the script")
            logging.getLogger("app").debug("wanted")
            logging.getLogger("noisy").warning("unwanted")
            ctx.log(str([os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]))
            os._exit(1)  # Whatever is still in this process is lost.

    worker = start_worker(app, max_parallel_jobs=1)
    occurrence = finish(scheduler.dispatch("LogJob"), Status.FAILED)
    worker.stop()

    assert lines_of(tmp_path, "buffered") == ["from the script"]
    assert str(tmp_path) not in occurrence.wait_for_log("/dev/null")["message"]
    assert sorted(path.name for path in tmp_path.glob("rolled*")) == ["rolled", "rolled.1"]
    for lines in (lines_of(tmp_path, "main"), lines_of(tmp_path, "rolled")):
        assert [line for line in lines if "wanted" in line] == ["<wanted>"]
    printed = [line for line in worker.output.splitlines() if "wanted" in line]
    assert sorted(printed) == ["<wanted>", "custom got wanted"]


def test_threads_forks_huge_records_and_a_lack_of_descriptors(scheduler, start_worker, tmp_path):
    def app(worker):
        path = tmp_path / "log"
        log = logger_with(logging.FileHandler(path, "w", delay=True, errors="backslashreplace"))

        def write(name):
            for line in range(50):
                log.info("%s %d", name, line)

        @worker.job("ForkJob")
        def fork(ctx):
            write("first")
            child = multiprocessing.get_context("fork").Process(target=write, args=["child"])
            thread = threading.Thread(target=write, args=["thread"])
            child.start()
            thread.start()
            write("parent")
            thread.join()
            child.join()

        @worker.job("OddJob")
        def odd(ctx):
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            with contextlib.suppress(OSError):
                while True:
                    os.dup(0)
            log.info("no descriptor for \udcff")
            log.info("x" * 2_000_000)
            log.info("y" * 17_000_000)

    start_worker(app, job_log_level=None)
    finish(scheduler.dispatch("ForkJob"))
    finish(scheduler.dispatch("OddJob"))

    *lines, large, huge = (tmp_path / "log").read_text().replace("\n[", "[").split("\n", 202)
    names = "first", "child", "thread", "parent"
    expected = [f"{name} {line}" for name in names for line in range(50)]
    assert sorted(lines) == sorted([*expected, r"no descriptor for \udcff"])
    assert (len(large), round(len(huge), -3)) == (2_000_000, 1_000_000)


def test_a_hung_handler_holds_up_only_the_jobs_that_use_it(scheduler, start_worker, tmp_path):
    def app(worker):
        class Hanging(logging.FileHandler):
            def flush(self):
                print("hanging", flush=True)
                threading.Event().wait()

        stuck = logger_with(Hanging(tmp_path / "stuck"), name="stuck")
        log = logger_with(logging.FileHandler(tmp_path / "log"))

        @worker.job("StuckJob")
        def hang(ctx):
            try:
                stuck.info("never returns")
            finally:
                log.info("aborted")

    worker = start_worker(app)
    occurrence = scheduler.dispatch("StuckJob")
    worker.wait_for_output("hanging")
    occurrence.cancel()

    finish(occurrence, Status.CANCELLED)
    assert lines_of(tmp_path, "log") == ["aborted"]
    worker.stop()


@pytest.mark.parametrize("isolation", ["spawn"])
def test_a_file_that_is_named_after_its_process_gets_each_record_once(
    scheduler, start_worker, tmp_path
):
    def app(worker):
        # The script is run_app.py, so in a spawned process this is the script's own logger too.
        log = logger_with(logging.FileHandler(tmp_path / f"log-{os.getpid()}"), name="run_app")
        log.addHandler(logging.StreamHandler())
        worker.add_job("LogJob", lambda ctx: log.info("<once>"))

    worker = start_worker(app, max_parallel_jobs=1)
    finish(scheduler.dispatch("LogJob"))

    assert lines_of(tmp_path, "log-") == lines_of(tmp_path, f"log-{worker.pid}") == ["<once>"]
    assert worker.output.count("<once>") == 1
