"""An HTTP API and a mail relay on loopback, for the examples to talk to. Mail goes no further.

Run this file, and it prints the variables that lead to them.
"""

import asyncio
import itertools
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"


class Api(BaseHTTPRequestHandler):
    """`/rates` is busy two times out of three, and nothing else exists."""

    answers = itertools.cycle([HTTPStatus.SERVICE_UNAVAILABLE] * 2 + [HTTPStatus.OK])

    def do_GET(self) -> None:
        status = next(self.answers) if self.path == "/rates" else HTTPStatus.NOT_FOUND
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(b'{"EUR": 0.92}' if status is HTTPStatus.OK else b"{}")


class Relay:
    """Accepts mail for example.com only."""

    async def handle_RCPT(self, server, session, envelope, address, options) -> str:
        if not address.endswith("@example.com"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"


@contextmanager
def running() -> Iterator[dict[str, str]]:
    """Yield the variables. The servers get a process, because threads and forks mix badly."""
    command = [sys.executable, __file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as servers:
        try:
            _export, *assignments = servers.stdout.readline().split()
            yield dict(assignment.split("=") for assignment in assignments)
        finally:
            servers.terminate()


async def serve() -> None:
    from aiosmtpd.smtp import SMTP

    api = ThreadingHTTPServer((HOST, 0), Api)
    threading.Thread(target=api.serve_forever, daemon=True).start()
    loop = asyncio.get_running_loop()
    relay = await loop.create_server(lambda: SMTP(Relay(), hostname="localhost"), HOST, 0)
    smtp_port = relay.sockets[0].getsockname()[1]
    api_url = f"http://{HOST}:{api.server_port}"
    # no_proxy keeps an office's proxy from being asked for loopback.
    print(
        f"export API_URL={api_url} SMTP_HOST={HOST} SMTP_PORT={smtp_port} no_proxy={HOST}",
        flush=True,
    )
    await relay.serve_forever()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
