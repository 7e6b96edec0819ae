"""The stand-in's HTTP side: credentials, routing, and faults on demand."""

import collections
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.rest import MAY, job_endpoints, run_endpoints, workflow_endpoints
from tests.support.rest.accounts import KEY, PASSWORD, USER, Accounts
from tests.support.rest.envelopes import (
    ERROR,
    NO_ID,
    UNEXPECTED,
    VALIDATION,
    Reply,
    Unhandled,
    failure,
    refusal,
    unbound,
)
from tests.support.rest.store import Store

DASHBOARD_PAGE = "<!doctype html><title>Milvaion</title>"
_PREFIX = "/milvaion"
_LOGIN = "POST /account/login"
_JOBS, _FAILED = "ScheduledJobManagement", "FailedOccurrenceManagement"
_ROUTES = {
    "PATCH /jobs": (job_endpoints.list_all, f"{_JOBS}.List"),
    "GET /jobs/job": (job_endpoints.get, f"{_JOBS}.Detail"),
    "POST /jobs/job": (job_endpoints.create, f"{_JOBS}.Create"),
    "PUT /jobs/job": (job_endpoints.update, f"{_JOBS}.Update"),
    "DELETE /jobs/job": (job_endpoints.delete, f"{_JOBS}.Delete"),
    "POST /jobs/job/trigger": (job_endpoints.trigger, f"{_JOBS}.Trigger"),
    "GET /workers/worker": (job_endpoints.get_worker, "WorkerManagement.Detail"),
    "PATCH /jobs/occurrences": (run_endpoints.list_occurrences, f"{_JOBS}.List"),
    "GET /jobs/occurrences/occurrence": (run_endpoints.get_occurrence, f"{_JOBS}.Detail"),
    "POST /jobs/occurrences/cancel": (run_endpoints.cancel, f"{_JOBS}.Cancel"),
    "PATCH /jobs/occurrences/failed": (run_endpoints.list_failed, f"{_FAILED}.List"),
    "GET /jobs/occurrences/occurrence/failed": (run_endpoints.get_failed, f"{_FAILED}.Detail"),
    "PUT /jobs/occurrences/occurrence/failed": (run_endpoints.resolve, f"{_FAILED}.Update"),
    "GET /dashboard": (run_endpoints.dashboard, f"{_JOBS}.List"),
    "PATCH /workflows": (workflow_endpoints.list_all, "WorkflowManagement.List"),
    "GET /workflows/workflow": (workflow_endpoints.get, "WorkflowManagement.Detail"),
    "POST /workflows/workflow": (workflow_endpoints.create, "WorkflowManagement.Create"),
    "PUT /workflows/workflow": (workflow_endpoints.update, "WorkflowManagement.Update"),
    "DELETE /workflows/workflow": (workflow_endpoints.delete, "WorkflowManagement.Delete"),
    "POST /workflows/workflow/trigger": (workflow_endpoints.trigger, "WorkflowManagement.Trigger"),
    "POST /workflows/workflow/cancel": (workflow_endpoints.cancel, "WorkflowManagement.Update"),
    "PATCH /workflows/runs": (workflow_endpoints.list_runs, "WorkflowManagement.List"),
    "GET /workflows/runs/run": (workflow_endpoints.get_run, "WorkflowManagement.Detail"),
}
"""Each endpoint, with the permission that it needs."""
_ID_FIELDS = (
    "id",
    "jobId",
    "occurrenceId",
    "failedOccurrenceId",
    "workflowId",
    "workflowRunId",
    "runId",
)


class Call(NamedTuple):
    route: str
    fields: dict
    client_port: int


class RestServer:
    def __init__(self, version):
        self.store = Store(version)
        self.accounts = Accounts(has_keys=version != MAY)
        login = {"api_username": USER, "api_password": PASSWORD}
        self.credentials = login if version == MAY else {"api_key": KEY}
        self.calls = []
        self.before_each_call = lambda _route: None
        """Runs before the store is locked."""
        self.refresh = lambda: None
        self._faults = collections.defaultdict(collections.deque)
        self.lock = threading.Lock()
        """Hold it to change the store while a worker may be calling."""
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}{_PREFIX}"
        self.options = {"api_url": self.url, **self.credentials}
        """For a client or a worker."""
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
        route = f"{method} {url.path.removeprefix(_PREFIX).removeprefix('/api/v1')}"
        if route not in (*_ROUTES, _LOGIN):
            return (200, DASHBOARD_PAGE) if method == "GET" else (405, "")
        if method in ("POST", "PUT", "PATCH") and headers["Content-Type"] != "application/json":
            return 415, {"title": "Unsupported Media Type"}
        try:
            fields = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        except ValueError as error:
            return 400, unbound("$", str(error)).body
        self.before_each_call(route)
        with self.lock:
            self.calls.append(Call(route, fields, client_port))
            if not self._faults[route]:
                return self._reply(route, fields, headers)
            reply, takes_effect = self._faults[route].popleft()
            if takes_effect:
                self._reply(route, fields, headers)
            return reply

    def _reply(self, route, fields, headers):
        try:
            # Copied under the lock, since the rows go on changing.
            return 200, json.loads(json.dumps(self._run_route(route, fields, headers)))
        except Unhandled:
            status = 400 if self.store.is_may else 500
            return status, failure(UNEXPECTED, ERROR, status)
        except Reply as reply:
            if headers["Accept-Language"] != "en-US" and "messages" in reply.body:
                reply.body["messages"][0]["message"] = "Bir hata oldu"
            return reply.status, reply.body

    def _run_route(self, route, fields, headers):
        if route == _LOGIN:
            return self.accounts.log_in(fields)
        endpoint, permission = _ROUTES[route]
        self.accounts.authorise(headers, permission)
        for name in fields.keys() & _ID_FIELDS:
            _check_id(name, fields[name], is_read=route.startswith("GET"))
        self.refresh()
        return endpoint(self.store, fields)


def _check_id(name, value, *, is_read):
    try:
        uuid.UUID(value)
    except ValueError:
        field = name[0].upper() + name[1:] if is_read else f"$.{name}"
        raise unbound(field, f"The value {value!r} is not valid for {field}.") from None
    if value == NO_ID:
        text = "Please send correct Job information."
        raise refusal(text, kind=VALIDATION, data=None if is_read else NO_ID)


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
