"""A large heap is moved into huge pages before the template forks, at no cost in memory."""

import ctypes
import json
import mmap
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.fork_only

MEGABYTE = 2**20
_MADV_COLLAPSE, _PR_SET_THP_DISABLE = 25, 41


def private_memory(megabytes):
    return mmap.mmap(-1, megabytes * MEGABYTE, flags=mmap.MAP_PRIVATE)


def own_megabytes(field):
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return int(re.search(rf"^{field}: +(\d+) kB", rollup, re.M)[1]) // 1024


@pytest.fixture
def _kernel_that_collapses():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if not setting.exists() or "[madvise]" not in setting.read_text():
        pytest.skip("It needs transparent huge pages that are used only on request.")
    with private_memory(8) as memory:
        memory.write(b"x" * len(memory))
        try:
            memory.madvise(_MADV_COLLAPSE)
        except OSError:
            pytest.skip("This kernel does not collapse memory into huge pages.")


@pytest.fixture
def measure(scheduler, start_worker):
    """What a job finds, after it has written to one page in each megabyte of the warmed state."""

    def measure(prepare=lambda: None, **options):
        def app(worker):
            prepare()
            full, sparse = private_memory(128), private_memory(128)
            full.write(b"x" * len(full))
            sparse[::MEGABYTE] = b"x" * 128

            @worker.job("MeasureJob")
            def job(ctx):
                found = {name: own_megabytes(name) for name in ("AnonHugePages", "Anonymous")}
                is_intact = full[::MEGABYTE] == sparse[::MEGABYTE] == b"x" * 128
                full[::MEGABYTE] = b"y" * 128
                return found | {"own": own_megabytes("Private_Dirty"), "is_intact": is_intact}

        start_worker(app, **options)
        first, second = (scheduler.dispatch("MeasureJob").wait_until_finished() for _ in range(2))
        return json.loads(first.result), json.loads(second.result)

    return measure


@pytest.mark.usefixtures("_kernel_that_collapses")
def test_full_memory_is_collapsed_and_sparse_memory_is_not(measure):
    for found in measure():
        assert found["AnonHugePages"] >= 64
        assert found["Anonymous"] < 128 + 100
        assert found["own"] < 20
        assert found["is_intact"]


@pytest.mark.usefixtures("_kernel_that_collapses")
def test_a_worker_that_keeps_its_processes_is_left_as_it_is(measure):
    assert measure(jobs_per_process=0)[0]["AnonHugePages"] == 0


def test_jobs_run_as_ever_where_the_kernel_refuses(measure):
    for found in measure(lambda: ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)):
        assert found["AnonHugePages"] < 64
        assert found["is_intact"]
