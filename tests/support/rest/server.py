"""The stand-in's HTTP side: credentials, routing, and faults on demand."""

import collections
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.rest.envelopes import Refusal, failure, success
from tests.support.rest.store import Store

KEY = "mk_s3cr3t-api-key"
USER, PASSWORD = "ada", "s3cr3t api password"
DASHBOARD_PAGE = "<!doctype html><title>Milvaion</title>"
_PREFIX = "/milvaion"


class Call(NamedTuple):
    route: str
    fields: dict
    client_port: int


class RestServer:
    def __init__(self):
        self.store = Store()
        self.calls = []
        self.tokens = {}
        """Whether each is still valid."""
        self.before_each_call = lambda _route: None
        """Runs before the store is locked."""
        self.refresh = lambda: None
        self._faults = collections.defaultdict(collections.deque)
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}{_PREFIX}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,))
        self._thread.start()

    def spoil(self, route, reply=None, *, takes_effect=False, times=1):
        """Answer the next calls with `(status, body)`. With no reply, drop the connection."""
        self._faults[route] += [(reply, takes_effect)] * times

    def heal(self):
        self._faults.clear()

    def count(self, route):
        return [call.route for call in self.calls].count(route)

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    def answer(self, method, target, headers, body, client_port):
        url = urlsplit(target)
        route = f"{method} {url.path.removeprefix(f'{_PREFIX}/api/v1')}"
        is_known = route in self.store.routes or route == "POST /account/login"
        if not (is_known and url.path.startswith(_PREFIX)):
            return 200, DASHBOARD_PAGE
        if method in ("POST", "PUT", "PATCH") and headers["Content-Type"] != "application/json":
            return 415, {"title": "Unsupported Media Type"}
        fields = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        self.before_each_call(route)
        with self._lock:
            self.calls.append(Call(route, fields, client_port))
            if not self._faults[route]:
                return self._run_route(route, fields, headers)
            reply, takes_effect = self._faults[route].popleft()
            if takes_effect:
                self._run_route(route, fields, headers)
            return reply

    def _run_route(self, route, fields, headers):
        try:
            if route == "POST /account/login":
                return 200, self._log_in(fields)
            token = headers.get("Authorization", "").removeprefix("Bearer ")
            if self.tokens.get(token) is False:
                return 419, failure("Token expired", 3, 419)
            if headers["X-ApiKey"] != KEY and token not in self.tokens:
                return 401, failure("Unauthorized", 3, 401)
            self.refresh()
            self.store.fire_due_jobs()
            # Encoded under the lock, since the rows go on changing.
            return 200, json.loads(json.dumps(self.store.routes[route](fields)))
        except Refusal as refusal:
            if headers["Accept-Language"] != "en-US":
                refusal.envelope["messages"][0]["message"] = "Bir hata oldu"
            return 200, refusal.envelope

    def _log_in(self, fields):
        if (fields["userName"], fields["password"]) != (USER, PASSWORD) or not fields["deviceId"]:
            raise Refusal("Wrong user name or password")
        self.tokens[token := secrets.token_hex()] = True
        return success({"token": {"accessToken": token, "refreshToken": "r", "expiresIn": 5400}})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up in mid-call on purpose. A bug here shows as a dropped connection."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        port = self.client_address[1]
        reply = self.server.owner.answer(self.command, self.path, self.headers, body, port)
        if reply is None:
            self.close_connection = True
            return
        status, content = reply
        is_page = isinstance(content, str)
        encoded = (content if is_page else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_arguments):
        """The calls are in `RestServer.calls`."""
