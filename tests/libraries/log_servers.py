"""A server for each network handler of the standard library. Each keeps the texts that it gets."""

import http.server
import pickle
import socket
import socketserver
import threading
import urllib.parse

from tests.support.network import HOST


class LogServers:
    def __init__(self, directory):
        self.received = {}
        self.addresses = {}
        self._servers = []
        # Those of streams take one connection at a time, as simple log servers do.
        self._start("socket", socketserver.TCPServer, _Pickles)
        self._start("datagram", socketserver.UDPServer, _PickleDatagram)
        self._start("syslog-udp", socketserver.UDPServer, _SyslogDatagram)
        self._start("syslog-tcp", socketserver.TCPServer, _SyslogStream)
        self._start("syslog-unix", socketserver.UnixStreamServer, _SyslogStream, directory / "s")
        self._start("dev-log", socketserver.UnixDatagramServer, _SyslogDatagram, directory / "d")
        self._start("http", socketserver.TCPServer, _Http)
        self._start("smtp", socketserver.TCPServer, _Smtp)

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _start(self, name, kind, handler, path=None):
        server = kind(str(path) if path else (HOST, 0), handler)
        if server.socket_type == socket.SOCK_STREAM:
            server.socket.listen(64)
        server.texts = self.received[name] = []
        self.addresses[name] = server.server_address
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()


class _Pickles(socketserver.StreamRequestHandler):
    def handle(self):
        while header := self.rfile.read(4):
            self.server.texts.append(pickle.loads(self.rfile.read(int.from_bytes(header)))["msg"])


class _PickleDatagram(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.texts.append(pickle.loads(self.request[0][4:])["msg"])


class _SyslogDatagram(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.texts.append(self.request[0].decode().partition(">")[2].rstrip("\0"))


class _SyslogStream(socketserver.BaseRequestHandler):
    def handle(self):
        rest = b""
        while data := self.request.recv(4096):
            *messages, rest = (rest + data).split(b"\0")
            self.server.texts += [message.decode().partition(">")[2] for message in messages]


class _Http(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.texts += urllib.parse.parse_qs(self.path.partition("?")[2])["msg"]
        self.send_response_only(200)
        self.end_headers()


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for command in self.rfile:
            if command.lower() == b"data\r\n":
                self.wfile.write(b"354 go on\r\n")
                lines = list(iter(self.rfile.readline, b".\r\n"))
                self.server.texts.append(lines[-1].decode().strip())
            self.wfile.write(b"221 bye\r\n" if command.lower() == b"quit\r\n" else b"250 ok\r\n")
