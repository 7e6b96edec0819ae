"""What the dashboard shows of this machine and of the worker's processes."""

import ipaddress
import os
import platform
import socket
import time
from contextlib import suppress

import psutil

from milvaion_worker.options.cpus import usable_cpus
from milvaion_worker.protocol.registration import Host


def describe_host() -> Host:
    return Host(
        name=socket.gethostname(),
        ip_address=_own_address(),
        cpus=usable_cpus(),
        os_version=f"{platform.system()} {platform.release()}",
        python_version=platform.python_version(),
    )


def process_age() -> float:
    """Seconds since this process started, erring on the low side."""
    if psutil.LINUX:
        # psutil adds the boot time in whole seconds, which could make us seem a second older.
        since_boot = psutil.Process().create_time() - psutil.boot_time()
        # The kernel rounds the start time down to a tick, so a file that a shell touched just
        # before starting us could look newer than this process.
        tick = 1 / os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (since_boot + tick)
    return time.time() - psutil.Process().create_time()


class TreeUsage:
    """The memory and CPU of the worker with all that it started."""

    def __init__(self) -> None:
        self.memory_bytes = 0
        self.cpu_percent = 0.0
        self.cost = 0.0
        """The CPU seconds that the last sample took, which grow with the memory of each process."""
        self._root = psutil.Process()
        self._cpu_seconds = 0.0
        self._sampled_at: float | None = None

    def sample(self) -> None:
        """Slow enough to belong off the event loop."""
        began = time.thread_time()
        try:
            processes = [self._root, *self._root.children(recursive=True)]
        except (psutil.Error, OSError):  # For example, no descriptor is free. Keep the last sample.
            return
        memory, cpu_seconds = 0, 0.0
        for process in processes:
            with suppress(psutil.Error, OSError):
                # Include ended children, or short jobs would never be counted.
                cpu_seconds += sum(process.cpu_times()[:4])
                # Summed RSS would count the warmed state once for each job.
                memory += (
                    process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
                )
        now = time.monotonic()
        if self._sampled_at is not None and now > self._sampled_at:
            used = max(0.0, cpu_seconds - self._cpu_seconds)
            self.cpu_percent = 100 * used / (now - self._sampled_at)
        self.memory_bytes, self._cpu_seconds, self._sampled_at = memory, cpu_seconds, now
        self.cost = time.thread_time() - began


def _own_address() -> str:
    addresses = [
        ipaddress.ip_address(address.address)
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    best = min(addresses, key=lambda a: (a.is_loopback, a.is_link_local, a.version), default=None)
    return str(best or "127.0.0.1")
