"""A thousand jobs that each wait on the network, beside plain asyncio making the same calls."""

import contextlib
import signal
import time

from benchmarks import measurements
from benchmarks.milvaion import Ours
from benchmarks.site import Launch
from tests.support.network import HOST, free_port

CALLS, SECONDS = 1000, 5


def measure(site):
    port = free_port()
    with _started(site, "slow_server", HOST, port, SECONDS):
        with _started(site, "plain_asyncio", CALLS, HOST, port) as plain:
            began = time.monotonic()
            plain.process.send_signal(signal.SIGUSR1)
            ended, mib = measurements.end_and_peak_mib(plain, CALLS)
        yield from {"plain_seconds": ended - began, "plain_mib": mib}.items()

        with Ours(title="", backlog=0, concurrency=CALLS).running(site) as ours:
            measurements.queue_backlog(ours, CALLS, "call", host=HOST, port=port)
            began = time.monotonic()
            ended, mib = measurements.end_and_peak_mib(ours.launch, CALLS)
            ours.wait_until_reported()
        yield from {"seconds": ended - began, "mib": mib}.items()


@contextlib.contextmanager
def _started(site, app, *arguments):
    launch = Launch(site)
    launch.start(["-m", f"benchmarks.apps.{app}", *map(str, arguments)], {})
    try:
        launch.wait_until(lambda: "is ready" in launch.process.output, app)
        yield launch
    finally:
        launch.process.destroy()
