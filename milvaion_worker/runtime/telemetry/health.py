"""The HTTP endpoints for probes, for Prometheus and for `milvaion-worker inspect`."""

import asyncio
import socket
import socketserver
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple, NoReturn

import msgspec

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.extras import require_extra
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.telemetry.snapshot import take_snapshot

_LOOP_TIMEOUT = 2.0
_STACKS_TIMEOUT = 8.0
_CLIENT_TIMEOUT = 5.0
_PAUSE_WITHOUT_DESCRIPTOR = 0.1


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; version=0.0.4; charset=utf-8"


class Health:
    """Listens in threads, so that probes get an answer even when the event loop is stuck."""

    def __init__(
        self, context: WorkerContext, attempts: Attempts, why_unready: Callable[[], str]
    ) -> None:
        self._options = context.app.options
        self._loop = asyncio.get_running_loop()
        self._why_unready = why_unready
        self._take_snapshot = partial(take_snapshot, context, attempts)
        self._why_stuck = context.executor.why_stuck
        self._metrics = _metrics_page(context, attempts)

    async def serve(self) -> NoReturn:
        host, port = self._options.health_host, self._options.health_port or 0
        try:
            server = _Server(host, port, self._reply)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot listen on {host} port {port}: {error.strerror}. "
                "Change health_host or health_port (MILVAION_HEALTH_PORT)."
            ) from None
        with server:
            threading.Thread(
                target=server.serve_forever, name="milvaion-health", daemon=True
            ).start()
            try:
                while True:
                    await asyncio.Event().wait()
            finally:
                await asyncio.to_thread(server.shutdown)

    def _reply(self, path: str) -> Reply:
        try:
            reply = asyncio.run_coroutine_threadsafe(self._page(path), self._loop)
            return reply.result(_STACKS_TIMEOUT if path == "/stacks" else _LOOP_TIMEOUT)
        except TimeoutError:
            return Reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the event loop is not turning\n")

    async def _page(self, path: str) -> Reply:
        match path:
            case "/readyz" if reason := self._why_unready():
                return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())
            case "/livez" if reason := self._why_stuck():
                return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())
            case "/livez" | "/readyz":
                return Reply(HTTPStatus.OK, b"ok\n")
            case "/metrics":
                return await self._metrics()
            case "/jobs" | "/stacks":
                snapshot = await self._take_snapshot(
                    self._why_unready(), with_stacks=path == "/stacks"
                )
                return Reply(HTTPStatus.OK, msgspec.json.encode(snapshot), "application/json")
        return Reply(HTTPStatus.NOT_FOUND, b"try /livez, /readyz, /metrics, /jobs or /stacks\n")


def _metrics_page(context: WorkerContext, attempts: Attempts) -> Callable[[], Awaitable[Reply]]:
    async def refuse() -> Reply:
        return Reply(HTTPStatus.NOT_IMPLEMENTED, refusal)

    async def render() -> Reply:
        return Reply(HTTPStatus.OK, await metrics.render())

    try:
        require_extra("metrics", "prometheus_client", "/metrics")
    except ConfigurationError as missing:
        refusal = f"{missing}\n".encode()
        return refuse
    from milvaion_worker.runtime.telemetry.metrics import Metrics

    metrics = Metrics(context, attempts)
    return render


class _Server(socketserver.ThreadingTCPServer):
    """Not `HTTPServer`, which looks its own name up in DNS."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, reply: Callable[[str], Reply]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.reply = reply
        self._spare_descriptors: list[socket.socket] = []
        super().__init__((host, port), _Handler)
        self._keep_spare_descriptor()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except OSError:  # Jobs in threads may have used up the descriptors.
            if not self._release_spare_descriptor():
                # Without a pause, the server's accept loop would spin.
                time.sleep(_PAUSE_WITHOUT_DESCRIPTOR)
            return super().get_request()

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self._keep_spare_descriptor()

    def server_close(self) -> None:
        super().server_close()
        self._release_spare_descriptor()

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except RuntimeError:
            # No thread is left, so answer in this one: a failed probe would get the jobs killed.
            self.process_request_thread(request, client_address)

    def handle_error(self, *_request: Any) -> None:
        """A probe that hangs up early is not worth logging."""

    def _keep_spare_descriptor(self) -> None:
        if not self._spare_descriptors:
            with suppress(OSError):
                self._spare_descriptors.append(socket.socket(self.address_family))

    def _release_spare_descriptor(self) -> bool:
        had_one = bool(self._spare_descriptors)
        while self._spare_descriptors:
            self._spare_descriptors.pop().close()
        return had_one


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _CLIENT_TIMEOUT

    def do_GET(self) -> None:
        status, body, content_type = self.server.reply(self.path.partition("?")[0].rstrip("/"))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_details: Any) -> None:
        """Logs nothing, since probes come every few seconds."""
