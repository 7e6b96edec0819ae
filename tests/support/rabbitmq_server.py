"""A private RabbitMQ node, with a TLS listener and a virtual host for each queue type.

Set TEST_RABBITMQ_SERVER to the `rabbitmq-server` script of another installation to test with
that one. For conda it is `$PREFIX/lib/rabbitmq/sbin/rabbitmq-server`.
"""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import pika
import trustme

from tests.support.network import HOST, free_port
from tests.support.server import Server, missing

WORKER_USER = "worker"
SCHEDULER_USER = "scheduler"
PASSWORD = "amqp-pass-4c9e"
VHOSTS = {"classic": "/", "quorum": "quorum"}
QUORUM_BY_DEFAULT = "quorum-by-default"
"""A virtual host whose default queue type is quorum."""
LIMITED_USERS = {
    "cannot-create": ("configure", "scheduled_jobs_queue"),
    "cannot-bind": ("read", "jobs.topic"),
    "cannot-consume": ("read", "scheduled_jobs_queue"),
    "cannot-report": ("write", "amq.default"),
    "cannot-dead-letter": ("write", "dlx_scheduled_jobs"),
}
"""In the virtual host `/`, each lacks one permission on the names that begin with the text."""
USER_WITHOUT_DELAYS = "cannot-delay"
"""May do all but create delay queues, so its retries wait in the worker."""

# What Debian puts on PATH is a wrapper that switches to the system's rabbitmq user.
_DEBIAN_SCRIPT = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
_LOOPBACK_ONLY = "-kernel inet_dist_use_interface {127,0,0,1}"
_NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"


def _find_script():
    if chosen := os.environ.get("TEST_RABBITMQ_SERVER"):
        return Path(chosen).absolute()
    if _DEBIAN_SCRIPT.exists():
        return _DEBIAN_SCRIPT
    return Path(shutil.which("rabbitmq-server") or missing("rabbitmq-server"))


def _program_path():
    """A conda installation brings the Erlang that it needs."""
    conda_programs = _find_script().parent.joinpath("../../../bin").resolve()
    if (conda_programs / "erl").exists():
        return f"{conda_programs}{os.pathsep}{os.environ['PATH']}"
    return os.environ["PATH"]


class Distribution:
    """The port mapper and the cookie by which Erlang nodes find and trust each other.

    Left to itself, Erlang would start the machine's shared port mapper and never stop it.
    """

    def __init__(self, sandbox):
        self.cookie = secrets.token_hex(16)
        self.environment = {
            "PATH": _program_path(),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
        }
        epmd = shutil.which("epmd", path=self.environment["PATH"]) or missing("Erlang's epmd")
        self._epmd = sandbox.spawn([epmd], cwd=sandbox.new_directory("epmd"), env=self.environment)


class RabbitMQServer(Server):
    name = "RabbitMQ"
    greeting = b"AMQP\0\0\x09\x01"
    is_traced = True
    """Tracing lets the harness see retries, which go from worker to worker."""
    schedulers = 1

    def __init__(
        self, sandbox, *, settings="", advanced_settings=(), node_name=None, distribution=None
    ):
        """`settings` adds lines to rabbitmq.conf, and `advanced_settings` Erlang terms.

        The nodes of a cluster share a `distribution`, and know each other by `node_name`.
        """
        super().__init__(sandbox)
        self.node_name = node_name or f"test{self.port}@localhost"
        self.tls_port = free_port()
        self.ca_file = self.directory / "ca.pem"
        self._script = _find_script()
        self._distribution = distribution or Distribution(sandbox)
        self._environment = self._make_environment()
        self._write_cookie()
        self._write_certificates()
        self._write_definitions()
        self._write_settings(settings, advanced_settings)

    def spawn(self):
        return self.sandbox.spawn([self._script], cwd=self.directory, env=self._environment)

    def url(self, vhost="/", *, port=None, user=WORKER_USER, password=PASSWORD, scheme="amqp"):
        return f"{scheme}://{user}:{password}@{HOST}:{port or self.port}/{quote(vhost, safe='')}"

    def connect(self, vhost="/"):
        # No heartbeats: pika sends them only while it is being called.
        url = f"{self.url(vhost, user=SCHEDULER_USER)}?heartbeat=0"
        return pika.BlockingConnection(pika.URLParameters(url))

    def ctl(self, *arguments, tool="rabbitmqctl"):
        """Run a tool of RabbitMQ's, which takes about a second, and return its output."""
        command = [self._script.with_name(tool), "--silent", *arguments]
        return subprocess.check_output(command, env=self._environment, text=True, timeout=120)

    def _make_environment(self):
        home = self.directory
        return {
            **self._distribution.environment,
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "RABBITMQ_NODENAME": self.node_name,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(home / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
            "RABBITMQ_PID_FILE": str(home / "pid"),
            "RABBITMQ_CTL_ERL_ARGS": f"+S 1:1 {_NO_BUSY_WAITING} {_LOOPBACK_ONLY}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                f"+S {self.schedulers}:{self.schedulers} {_NO_BUSY_WAITING} "
                f"-start_epmd false {_LOOPBACK_ONLY}"
            ),
        }

    def _write_cookie(self):
        cookie_file = self.directory / ".erlang.cookie"
        cookie_file.write_text(self._distribution.cookie)
        cookie_file.chmod(0o400)  # Erlang refuses a cookie that others can read.

    def _write_certificates(self):
        authority = trustme.CA()
        certificate = authority.issue_cert(HOST)
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.cert_chain_pems[0].write_to_path(self.directory / "cert.pem")
        certificate.private_key_pem.write_to_path(self.directory / "key.pem")

    def _write_definitions(self):
        users = (WORKER_USER, SCHEDULER_USER)
        everything = {"configure": ".*", "read": ".*", "write": ".*"}
        vhosts = [{"name": vhost} for vhost in VHOSTS.values()]
        vhosts.append({"name": QUORUM_BY_DEFAULT, "metadata": {"default_queue_type": "quorum"}})
        permissions = [
            {"user": user, "vhost": vhost["name"], **everything}
            for user in users
            for vhost in vhosts
        ]
        for user, (permission, names) in LIMITED_USERS.items():
            permissions.append(
                {"user": user, "vhost": "/", **everything, permission: f"^(?!{names})"}
            )
        permissions += (
            {"user": USER_WITHOUT_DELAYS, "vhost": vhost, **everything}
            | {"configure": "^(?!milvaion_delay)"}
            for vhost in VHOSTS.values()
        )
        definitions = {
            "users": [
                {"name": user, "password": PASSWORD, "tags": ""}
                for user in (*users, *LIMITED_USERS, USER_WITHOUT_DELAYS)
            ],
            "vhosts": vhosts,
            "permissions": permissions,
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))

    def _write_settings(self, settings, advanced_settings):
        home = self.directory
        lines = [
            f"listeners.tcp.1 = {HOST}:{self.port}",
            f"listeners.ssl.1 = {HOST}:{self.tls_port}",
            f"ssl_options.cacertfile = {self.ca_file}",
            f"ssl_options.certfile = {home / 'cert.pem'}",
            f"ssl_options.keyfile = {home / 'key.pem'}",
            "ssl_options.verify = verify_none",
            "ssl_options.fail_if_no_peer_cert = false",
            f"load_definitions = {home / 'definitions.json'}",
            settings,
        ]
        traced = ", ".join(f'<<"{vhost}">>' for vhost in VHOSTS.values() if self.is_traced)
        terms = ", ".join([f"{{trace_vhosts, [{traced}]}}", *advanced_settings])
        (home / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (home / "advanced.config").write_text(f"[{{rabbit, [{terms}]}}].\n")
        (home / "plugins").write_text("[].\n")
        (home / "env.conf").touch()
