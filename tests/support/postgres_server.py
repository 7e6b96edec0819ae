"""A private PostgreSQL."""

import os
import pwd
import shutil
import struct
import subprocess
from pathlib import Path

import psycopg

from tests.support.network import HOST
from tests.support.server import Server, missing
from tests.support.waiting import DEADLINE, Waiter

USER = "worker"
PASSWORD = "postgres-pass-52b8"


def _find_programs():
    # Debian keeps them off PATH.
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(initdb or shutil.which("initdb") or missing("PostgreSQL")).resolve().parent


class PostgresServer(Server):
    name = "PostgreSQL"
    greeting = struct.pack(">ii", 8, 80877103)  # SSLRequest

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self._programs = _find_programs()
        self._as_owner = []
        (self.directory / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.directory.parent.chmod(0o711)
            for path in (self.directory, self.directory / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            ids = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
            self._as_owner = ["setpriv", *ids]
        login = [f"--username={USER}", "--pwfile=password", "--auth=password"]
        plain = ["--no-sync", "--no-locale", "--encoding=UTF8"]
        subprocess.run(
            [*self._as_owner, self._programs / "initdb", *login, *plain, "data"],
            cwd=self.directory,
            check=True,
            timeout=DEADLINE,
        )

    def spawn(self):
        options = ["-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-F"]
        command = [*self._as_owner, self._programs / "postgres", *options]
        return self.sandbox.spawn(command, cwd=self.directory)

    def start(self):
        super().start()
        # It answers the greeting while it still refuses logins.
        lock_file = self.directory / "data/postmaster.pid"
        Waiter().until(lambda: "ready" in lock_file.read_text().split(), "PostgreSQL to be ready")

    def url(self, scheme="postgresql"):
        return f"{scheme}://{USER}:{PASSWORD}@{HOST}:{self.port}/postgres"

    def django_database(self):
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": USER,
            "PASSWORD": PASSWORD,
            "HOST": HOST,
            "PORT": self.port,
        }

    def execute(self, statement, *parameters):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None
