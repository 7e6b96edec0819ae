"""A loopback TCP proxy that stands for an unreliable network."""

import contextlib
import socket
import threading
import time

from tests.support.network import HOST, free_port


class Proxy:
    """Passes everything from its own `port` to a server's, until it is told otherwise."""

    def __init__(self, target_port, port=None):
        self.port = port or free_port()
        self.connections_seen = 0
        self.swallowed = b""
        """What clients sent and the server never got."""
        self.latency = 0
        """Seconds that whatever a client sends takes to reach the server."""
        self.edit_answer = lambda data: data
        """Applied to each piece that the server sends."""
        self._target_port = target_port
        self._lock = threading.Lock()
        self._links = []
        self._refusing = False
        self._swallowing = False
        self._last_words = None
        self._trigger = None
        self._listener = socket.create_server((HOST, self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self, *, only_silent=False):
        """Close every link. New ones work."""
        with self._lock:
            links = [link for link in self._links if link.is_silent or not only_silent]
            self._links = [link for link in self._links if link not in links]
        for link in links:
            link.close()

    def go_down(self):
        """Close every link, and each new one at once."""
        self._refusing = True
        self.cut()

    def go_down_at(self, text):
        """Go down when a client sends these bytes, which the server then never gets."""
        self._trigger = text

    def swallow(self):
        """Keep every link open and accept new ones, but pass nothing on, not even a close."""
        with self._lock:
            self._swallowing = True
            for link in self._links:
                link.is_silent = True

    def swallow_from(self, text):
        """Silence the link on which a client sends these bytes, starting with them."""
        self._last_words = text

    def cut_unnoticed(self):
        """Swallow, and close every link for the server alone, as when that gives up first."""
        self.swallow()
        with self._lock:
            for link in self._links:
                with contextlib.suppress(OSError):
                    link.server.shutdown(socket.SHUT_RDWR)

    def restore(self):
        """Let new links work. A silent one has lost bytes, so it stays silent until `cut()`."""
        self._refusing = self._swallowing = False
        self._last_words = self._trigger = None

    def close(self):
        listener, self._listener = self._listener, None
        # Closing a listener does not end an `accept()` in another thread. A connection does.
        socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        listener.close()
        self.cut()

    def _accept(self):
        while listener := self._listener:
            client, _ = listener.accept()
            self.connections_seen += 1
            with self._lock:
                try:
                    self._link(client)
                except OSError:
                    client.close()

    def _link(self, client):
        if self._refusing or not self._listener:
            raise ConnectionRefusedError
        server = socket.create_connection((HOST, self._target_port))
        link = _Link(client, server, is_silent=self._swallowing)
        self._links.append(link)
        for ends in ((client, server), (server, client)):
            threading.Thread(target=self._pump, args=(link, *ends), daemon=True).start()

    def _pump(self, link, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if source is link.client:
                    self._hinder(link, data)
                else:
                    data = self.edit_answer(data)
                if not link.is_silent:
                    sink.sendall(data)
                elif source is link.client:
                    with self._lock:
                        self.swallowed += data
        if not link.is_silent:
            link.close()

    def _hinder(self, link, data):
        if (last_words := self._last_words) and last_words in data:
            link.is_silent = True
        if (trigger := self._trigger) and trigger in data:
            self.go_down()
        if latency := self.latency:
            time.sleep(latency)


class _Link:
    def __init__(self, client, server, *, is_silent):
        self.client = client
        self.server = server
        self.is_silent = is_silent

    def close(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)
