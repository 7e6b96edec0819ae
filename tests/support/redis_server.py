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
    flags = ()

    def __init__(self, sandbox, *settings, password=PASSWORD):
        """`settings` are lines of its configuration file, which it may rewrite."""
        super().__init__(sandbox)
        self.password = password
        self._file = self.directory / "redis.conf"
        usual = [
            f"bind {HOST}",
            f"port {self.port}",
            f'requirepass "{password or ""}"',
            'save ""',
            # Setting the title would overwrite the environment, and with it the sandbox's tag.
            "set-proc-title no",
        ]
        self._file.touch()
        self.configure(*usual, *settings)

    def configure(self, *settings):
        """They apply from its next start."""
        with self._file.open("a") as file:
            file.writelines(f"{line}\n" for line in settings)

    def spawn(self):
        return self.sandbox.spawn([_program(), self._file, *self.flags], cwd=self.directory)

    def url(self, *, port=None, user="", password=PASSWORD):
        return f"redis://{user}:{password}@{HOST}:{port or self.port}"

    def client(self, **settings):
        return redis.Redis(HOST, self.port, password=self.password, protocol=2, **settings)

    def url_without(self, command):
        """The URL of a user who may run all commands but this one."""
        user, rules = f"no-{command.replace('|', '-')}", f"on >{PASSWORD} ~* &* +@all -{command}"
        with self.client() as client:
            client.execute_command("ACL SETUSER", user, *rules.split())
        return self.url(user=user)


class Sentinel(RedisServer):
    """It watches no server, unless its settings name one."""

    name = "Sentinel"
    flags = ("--sentinel",)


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
