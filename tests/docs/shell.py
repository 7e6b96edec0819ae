"""Runs the commands of a page, with the test's own addresses in place of the page's."""

import os
import re
import sys
from pathlib import Path

from tests.support.waiting import DEADLINE
from tests.support.workers import worker_environment


class Shell:
    """`substitutes` maps a pattern in the page's commands to the text that replaces it."""

    def __init__(self, sandbox, waiter, directory, substitutes):
        self.directory = directory
        self.substitutes = substitutes
        self.env = {k: v for k, v in worker_environment().items() if not k.startswith("PYTEST_")}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["NO_PROXY"] = self.env["no_proxy"] = "127.0.0.1"
        self._processes = []
        self._sandbox = sandbox
        self._waiter = waiter

    def start(self, script):
        command = ["sh", "-ec", self.substitute(script)]
        process = self._sandbox.spawn(command, cwd=self.directory, env=self.env)
        self._processes.append(process)
        self._waiter.witnesses.append(process.last_lines)
        return process

    def run(self, script, exit_code=0):
        """Return standard output and standard error, together."""
        return self.wait_for_exit(self.start(script), exit_code)

    def wait_for_exit(self, process, exit_code=0):
        self._waiter.until(lambda: process.exit_code is not None, "a command to end", 2 * DEADLINE)
        assert process.exit_code == exit_code, process.output
        return process.output

    def substitute(self, text):
        """In one pass, since a free port may contain the digits of one of the page's."""
        if not self.substitutes:
            return text
        patterns = "|".join(f"({pattern})" for pattern in self.substitutes)
        values = list(self.substitutes.values())
        return re.sub(patterns, lambda found: str(values[found.lastindex - 1]), text)

    def close(self):
        for process in self._processes:
            process.destroy()
