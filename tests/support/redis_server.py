"""A private Redis."""

import shutil

import redis

from tests.support.network import HOST
from tests.support.server import Server, missing

PASSWORD = "redis-pass-7d1f"


class RedisServer(Server):
    name = "Redis"
    greeting = b"PING\r\n"

    def spawn(self):
        program = shutil.which("redis-server") or missing("redis-server")
        settings = {
            "bind": HOST,
            "port": str(self.port),
            "requirepass": PASSWORD,
            "save": "",
            # Setting the title would overwrite the environment, and with it the sandbox's tag.
            "set-proc-title": "no",
        }
        arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return self.sandbox.spawn([program, *arguments], cwd=self.directory)

    def url(self, *, port=None, password=PASSWORD):
        return f"redis://:{password}@{HOST}:{port or self.port}"

    def client(self):
        return redis.Redis(HOST, self.port, password=PASSWORD, protocol=2)
