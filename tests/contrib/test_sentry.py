import asyncio
import gzip
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sentry_sdk.envelope import Envelope

from tests.contrib import endings
from tests.support import jobs
from tests.support.messages import Status
from tests.support.network import HOST


class Ingest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        if event := Envelope.deserialize(body).get_event():
            self.server.events.append(event | {"port": self.client_address[1]})
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def sentry():
    with ThreadingHTTPServer((HOST, 0), Ingest) as server:
        server.events = []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def set_up_sentry(port):
    import logging

    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    sentry_sdk.init(
        f"http://key@{HOST}:{port}/1",
        auto_enabling_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )
    return sentry_sdk


def test_each_failed_attempt_is_one_event(sentry, scheduler, start_worker, tmp_path):
    port = sentry.server_port

    def app(worker):
        from milvaion_worker.contrib.sentry import install

        sentry_sdk = set_up_sentry(port)
        sentry_sdk.capture_message("before the fork")
        sentry_sdk.flush(30)
        endings.add_jobs(worker, tmp_path / "deferred")
        install(worker)

    worker = start_worker(app, kill_grace=0.5)
    names = endings.run_all(scheduler)
    worker.stop()

    before_fork = sentry.events[0]
    events = [e for e in sentry.events if e.get("message") != "before the fork"]
    by_attempt = {(e["tags"]["job_name"], e["tags"]["retry_count"]): e for e in events}
    assert len(events) == len(by_attempt)
    assert by_attempt.keys() == {
        ("RaiseJob", "0"),
        ("RaiseJob", "1"),
        ("CrashJob", "0"),
        ("TimeoutJob", "0"),
        ("StuckJob", "0"),
        ("RefusedJob", "0"),
    }
    assert all(names[e["tags"]["occurrence_id"]] == e["tags"]["job_name"] for e in events)
    raised = by_attempt["RaiseJob", "0"]
    assert raised["exception"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "fail"
    assert raised["port"] != before_fork["port"]
    assert "killed by SIGKILL" in by_attempt["CrashJob", "0"]["message"]


@pytest.mark.parametrize("isolation", ["thread"])
def test_a_job_in_a_thread_is_one_event_too(sentry, scheduler, start_worker):
    port = sentry.server_port

    def app(worker):
        from milvaion_worker.contrib.sentry import install

        set_up_sentry(port)
        install(worker)
        worker.add_job("RaiseJob", jobs.fail, max_retries=0)

    worker = start_worker(app)
    scheduler.dispatch("RaiseJob").wait_until_finished()
    worker.stop()

    assert [event["exception"]["values"][0]["type"] for event in sentry.events] == ["ValueError"]


def test_a_silent_sentry_does_not_hold_a_job(scheduler, start_worker):
    def app(worker):
        from milvaion_worker.contrib.sentry import install

        set_up_sentry(port)
        install(worker, flush_timeout=0.1)
        worker.add_job("RaiseJob", jobs.fail, max_retries=0, execution_timeout=20)

    with socket.create_server((HOST, 0)) as silent:
        port = silent.getsockname()[1]
        start_worker(app)

        assert scheduler.dispatch("RaiseJob").wait_until_finished().status is Status.FAILED


def test_jobs_that_share_a_process_have_their_own_scopes(sentry, scheduler, start_worker):
    port = sentry.server_port

    def app(worker):
        from milvaion_worker.contrib.sentry import install

        sentry_sdk, both = set_up_sentry(port), asyncio.Barrier(2)
        install(worker)

        @worker.job("CallJob", concurrency_per_process=2, max_retries=0)
        async def call(ctx):
            sentry_sdk.set_tag("own", ctx.occurrence_id)
            await both.wait()
            raise ValueError(ctx.occurrence_id)

    worker = start_worker(app)
    occurrences = [scheduler.dispatch("CallJob") for _ in range(2)]
    ids = [occurrence.wait_until_finished().id for occurrence in occurrences]
    worker.stop()

    found = [
        (e["exception"]["values"][-1]["value"], e["tags"]["own"], e["tags"]["occurrence_id"])
        for e in sentry.events
    ]
    assert sorted(found) == [(each,) * 3 for each in sorted(ids)]
