"""A private Redis."""

import contextlib
import shutil
import socket

import redis

from tests.support.network import HOST
from tests.support.server import Server, missing

PASSWORD = "redis-pass-7d1f"


def _program():
    return shutil.which("redis-server") or missing("redis-server")


class RedisServer(Server):
    name = "Redis"
    greeting = b"PING\r\n"

    def spawn(self):
        settings = {
            "bind": HOST,
            "port": str(self.port),
            "requirepass": PASSWORD,
            "save": "",
            # Setting the title would overwrite the environment, and with it the sandbox's tag.
            "set-proc-title": "no",
        }
        arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return self.sandbox.spawn([_program(), *arguments], cwd=self.directory)

    def url(self, *, port=None, user="", password=PASSWORD):
        return f"redis://{user}:{password}@{HOST}:{port or self.port}"

    def client(self):
        return redis.Redis(HOST, self.port, password=PASSWORD, protocol=2)

    def url_without(self, command):
        """The URL of a user who may run all commands but this one."""
        user, rules = f"no-{command.replace('|', '-')}", f"on >{PASSWORD} ~* &* +@all -{command}"
        with self.client() as client:
            client.execute_command("ACL SETUSER", user, *rules.split())
        return self.url(user=user)


class Sentinel(RedisServer):
    """It watches no server."""

    name = "Sentinel"

    def spawn(self):
        settings = self.directory / "sentinel.conf"
        settings.write_text(
            f"bind {HOST}\nport {self.port}\nrequirepass {PASSWORD}\nset-proc-title no\n"
        )
        return self.sandbox.spawn([_program(), settings, "--sentinel"], cwd=self.directory)


class Monitor:
    """Sees every command that Redis runs from now on, those of scripts too."""

    def __init__(self, server):
        self._socket = socket.create_connection((HOST, server.port))
        self._seen = b""
        for command in (f"AUTH {PASSWORD}", "MONITOR"):
            self._socket.sendall(f"{command}\r\n".encode())
            assert self._socket.recv(5, socket.MSG_WAITALL) == b"+OK\r\n"
        self._socket.setblocking(False)

    def count(self, *words):
        """How many commands so far had all of these in them."""
        with contextlib.suppress(BlockingIOError):
            while data := self._socket.recv(1 << 20):
                self._seen += data
        return sum(all(word in line for word in words) for line in self._seen.decode().splitlines())

    def close(self):
        self._socket.close()
