"""An interpreter that has imported the libraries of a worker, and forks to run each script.

Those imports are most of what a worker's start costs. A test of what the SDK imports, and when,
has to start a new interpreter instead.
This file is also the server's main program, so it stays clear of pytest.
"""

import ctypes
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading

from tests.support.processes import TAG_VARIABLE, execute

_PRELOADED = (
    "aio_pika",
    "cloudpickle",
    "confluent_kafka.admin",
    "milvaion_worker.execution.posix.fork_pool",
    "milvaion_worker.execution.posix.fork_template",
    "milvaion_worker.execution.processes",
    "milvaion_worker.runtime.assembly",
    "milvaion_worker.runtime.launch",
    "milvaion_worker.runtime.redis.service",
    "milvaion_worker.transports.kafka",
    "milvaion_worker.transports.rabbitmq",
)


class ForkServer:
    """Give its `start` to `Sandbox.spawn`."""

    def __init__(self, sandbox, env):
        self._lock = threading.Lock()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._link = ours.makefile("rw")
            self._process = sandbox.spawn(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                cwd=sandbox.new_directory("fork-server"),
                env=env,
                start=functools.partial(execute, pass_fds=[theirs.fileno()]),
            )

    def start(self, command, cwd, env, output_path):
        """`command` is a Python script and its arguments."""
        arguments = [str(word) for word in command]
        return _Child(self, self.ask("fork", arguments, str(cwd), env, str(output_path)))

    def ask(self, *request):
        with self._lock:
            print(json.dumps(request), file=self._link, flush=True)
            answer = self._link.readline()
        assert answer, f"The fork server has ended:\n{self._process.last_lines()}"
        return json.loads(answer)

    def close(self):
        self._link.close()
        self._process.destroy()


class _Child:
    """The part of `subprocess.Popen` that `Process` uses."""

    def __init__(self, server, pid):
        self.pid = pid
        self._server = server
        self._exit_code = None

    def poll(self):
        if self._exit_code is None:
            self._exit_code = self._server.ask("wait", self.pid, os.WNOHANG)
        return self._exit_code

    def wait(self):
        if self._exit_code is None:
            self._exit_code = self._server.ask("wait", self.pid, 0)

    def send_signal(self, number):
        if self.poll() is None:  # Once it is reaped, its id may be another process's.
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve(descriptor):
    """Returns only in a child, with what that is to run."""
    with socket.socket(fileno=descriptor) as connection, connection.makefile("rw") as link:
        while request := link.readline():
            match json.loads(request):
                case ["fork", *job]:
                    if not (answer := os.fork()):
                        return job
                case ["wait", pid, flags]:
                    has_ended, status = os.waitpid(pid, flags)
                    answer = os.waitstatus_to_exitcode(status) if has_ended else None
            print(json.dumps(answer), file=link, flush=True)
    sys.exit()


def _become(arguments, cwd, env, output_path):
    os.setsid()
    os.chdir(cwd)
    with open(output_path, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    _replace_tag(env[TAG_VARIABLE])
    os.environ.clear()
    os.environ.update(env)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def _replace_tag(tag):
    """In place, since other processes see only the memory that held the first environment."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    assert len(tag) == len(os.environ[TAG_VARIABLE])
    ctypes.memmove(getenv(TAG_VARIABLE.encode()), tag.encode(), len(tag))


if __name__ == "__main__":
    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # A collection in a child would copy every page.
    _become(*_serve(int(sys.argv[1])))
