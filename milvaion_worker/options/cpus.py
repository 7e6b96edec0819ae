"""How many processors this process may really use."""

import math
import os
from pathlib import Path

_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The processors of its affinity mask, or its container's quota if that is lower."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _QUOTA_FILES:
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # The other cgroup version, or a quota of "max".
            continue
        if quota > 0:
            return min(cpus, math.ceil(quota / period))
    return cpus
