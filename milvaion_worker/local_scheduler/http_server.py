"""Serves the embedded scheduler's routes on loopback, to programs and never to a web page."""

import re
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.local_scheduler import routes
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.exchange import Reply, Request

BODY_BYTES = 10_000_000
"""The largest job data fits, although quoting it as a string can double its size."""

_HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_JSON = "application/json"
_SHUTDOWN_CHECK_INTERVAL = 0.1
_TIME_TO_DISCARD = 1.0


@contextmanager
def serving(scheduler: EmbeddedScheduler, port: int) -> Iterator[str]:
    """Yields the address. Enter it after any fork, or jobs would inherit the listening socket."""
    try:
        server = _Server(scheduler, port)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on port {port}: {error.strerror}. If another `dev` has it, stop that. "
            "Otherwise choose another port, or let --port 0 pick a free one."
        ) from None
    with server:
        arguments = (_SHUTDOWN_CHECK_INTERVAL,)
        threading.Thread(target=server.serve_forever, args=arguments, daemon=True).start()
        try:
            yield f"http://{_HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    """Not an `HTTPServer`, which asks DNS for its own name."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.

    def __init__(self, scheduler: EmbeddedScheduler, port: int) -> None:
        super().__init__((_HOST, port), _Handler)
        self.scheduler = scheduler


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"  # With 0.9, the reply to garbage would have no status.
    disable_nagle_algorithm = True
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Also called by the base class, for a request that it cannot parse."""
        self.close_connection = True
        self._send(routes.failure(code, message or HTTPStatus(code).phrase))
        # Closing with unread data resets the connection, and the client would miss the reply.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(_TIME_TO_DISCARD)
            while self.connection.recv(2**16):
                pass

    def log_message(self, format: str, *args: object) -> None:
        """The terminal shows jobs, not requests."""

    def _answer(self) -> None:
        if sign := _sign_of_web_page(self.headers):
            problem = f"The local scheduler refuses what a web page could send: {sign}."
            self.send_error(HTTPStatus.FORBIDDEN, problem)
        elif problem_of_body := _problem_of_body(self.headers):
            self.send_error(*problem_of_body)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, self.path, body)
            self._send(routes.answer(self.server.scheduler, request))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        self.send_header("Content-Type", _JSON)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)


def _sign_of_web_page(headers: Message) -> str | None:
    for name in map(str.lower, headers):
        if name in ("origin", "referer") or name.startswith(("sec-fetch-", "access-control-")):
            return f"it has the header {name}"
    hosts = headers.get_all("Host", [])
    if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0].strip()):
        return f"its Host is not {_HOST} or localhost"  # As after DNS rebinding.
    # An old browser loads an image or a script with none of the headers above. So a request also
    # needs a header that a page can add only after a preflight.
    is_our_client = headers.get("User-Agent", "").startswith("milvaion-worker/")
    if not (is_our_client or headers.get_content_type() == _JSON):
        return f"it lacks Content-Type: {_JSON}"
    return None


def _problem_of_body(headers: Message) -> tuple[HTTPStatus, str] | None:
    length, *more = headers.get_all("Content-Length", ["0"])
    if "Transfer-Encoding" in headers:
        return HTTPStatus.LENGTH_REQUIRED, "Send the body in one piece, with its Content-Length."
    if more or not re.fullmatch(r"[0-9]{1,20}", length.strip()):
        return HTTPStatus.BAD_REQUEST, "Content-Length must be one whole number."
    if int(length) > BODY_BYTES:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A body may have {BODY_BYTES:,} bytes."
    if int(length) and headers.get_content_type() != _JSON:
        return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"A body must be {_JSON}."
    return None
