"""A real `milvaion-worker dev --port` process, on a free port of loopback."""

import re
import sys

from tests.support.workers import worker_environment


class DevServer:
    def __init__(self, sandbox, waiter, directory, *flags):
        command = [sys.executable, "-m", "milvaion_worker", "dev", "app.py", "--port=0", *flags]
        self.process = sandbox.spawn(command, cwd=directory, env=worker_environment())
        self._waiter = waiter
        waiter.witnesses.append(self.process.last_lines)
        self.url, port = self.wait_for_output(r"MILVAION_API_URL=(\S+:(\d+))\n")
        self.port = int(port)

    def wait_for_output(self, pattern, count=1):
        """Returns the match with this number."""
        __tracebackhide__ = True

        def matches():
            return re.findall(pattern, self.process.output)[count - 1 :]

        return self._waiter.until(matches, f"{pattern!r} to appear {count} time(s)")[0]

    def wait_until_gone(self):
        """Returns the exit code, once no process that it started is left."""
        __tracebackhide__ = True
        self._waiter.until(lambda: self.process.exit_code is not None, "dev to exit")
        self._waiter.until(lambda: not self.process.family(), "all its processes to end")
        return self.process.exit_code

    def close(self):
        self.process.destroy()
